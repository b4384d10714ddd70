// Pieces that several pages use.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { count, sentence } from "./words.js";

const PAGE_SIZE = 50;

export const pill = (text, tone = "") => h(`span.pill.${tone}`, text);
export const empty = (text) => h("p.empty", text);
export const failure = (error) => h("p.failure", { role: "alert" }, sentence(error.message));
export const button = (label, onclick, tone = "", disabled = false) =>
  h(`button.${tone}`, { type: "button", onclick, disabled }, label);

export const tile = (label, value, note, tone = "") =>
  h(`div.tile.${tone}`, h("span.label", label), h("b", value), h("span.note", note));

/** A column is a title, a function from a row to its cell, and perhaps a class. */
export function table(columns, rows) {
  const cells = (row) => columns.map(([, cell, kind = ""]) => h(`td.${kind}`, cell(row)));
  return h(
    "div.scrolls",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          columns.map(([title, , kind = ""]) => h(`th.${kind}`, { scope: "col" }, title)),
        ),
      ),
      h(
        "tbody",
        rows.map((row) => h("tr", cells(row))),
      ),
    ),
  );
}

/** A page that shows one of the API's lists, with a search box and paging. */
export function listPage(root, { title, path, nothing, columns, prepare, query = {}, tools = [] }) {
  const body = h("section.card.flush");
  let overview;
  let latest = 0;
  Object.assign(query, { search: "", offset: 0, limit: PAGE_SIZE });

  const change = (changes) => {
    Object.assign(query, { offset: 0 }, changes);
    if (overview) refresh(overview);
  };
  const turn = (label, offset) =>
    button(label, () => change({ offset }), "", offset === null || offset < 0);

  async function refresh(current) {
    overview = current;
    const mine = ++latest;
    const given = Object.entries(query).filter(([, value]) => value !== "");
    const page = await get(path, given).catch((error) => error);
    if (mine !== latest) return;
    if (page instanceof Error) return show(body, failure(page));
    if (!page.items.length && query.offset) return change({});
    if (!page.items.length)
      return show(body, empty(query.search ? "Nothing matches." : nothing(overview)));
    const range = `${count(query.offset + 1)}–${count(query.offset + page.items.length)} of ${count(page.total)}`;
    const turns = page.total > PAGE_SIZE && [
      turn("Previous", query.offset - PAGE_SIZE),
      turn("Next", page.next_offset),
    ];
    show(
      body,
      table(
        columns(overview),
        page.items.map((row) => prepare?.(row, overview) ?? row),
      ),
      h("div.pager", h("span", range), turns),
    );
  }

  const search = h("input", {
    type: "search",
    placeholder: "Filter by name",
    "aria-label": "Filter by name",
    oninput: () => change({ search: search.value }),
  });
  root.append(
    h(
      "div.title",
      h("h1", title),
      h(
        "div.tools",
        search,
        tools.map((tool) => tool(change)),
      ),
    ),
    body,
  );
  return refresh;
}

export function choice(label, options, onchange) {
  return h(
    "select",
    { "aria-label": label, onchange: (event) => onchange(event.target.value) },
    Object.entries(options).map(([value, text]) => h("option", { value }, text)),
  );
}
