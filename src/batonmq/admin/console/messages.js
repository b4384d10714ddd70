// Browsing and searching the messages of a queue or a subscription.

import { get } from "./api.js";
import { change, openDialog } from "./dialogs.js";
import { h, show } from "./dom.js";
import { button, empty, failure, pill, table } from "./widgets.js";
import { count, counted, moment, shortened, size } from "./words.js";

const PAGE_SIZE = 25;

/** The list changes only when asked to, so a row stays put while it is read. */
export function messageBrowser(destination) {
  const actions = h("div.tools");
  const results = h("div");
  const input = (name, placeholder) =>
    h("input", { type: "search", name, placeholder, "aria-label": placeholder });
  const form = h(
    "form.search",
    { onsubmit: (event) => (event.preventDefault(), search()) },
    input("text", "Text in a body or a header"),
    input("selector", "Selector, such as region = 'eu'"),
    h("button", "Search"),
  );
  let match = { destination };
  let starts = [""]; // Where each page up to this one begins.
  let available = [];
  let term;
  let latest = 0;

  function search() {
    match = { destination, ...Object.fromEntries(new FormData(form)) };
    starts = [""];
    load();
  }

  async function load() {
    const mine = ++latest;
    const query = { ...match, after: starts.at(-1), limit: PAGE_SIZE, max_body: 160 };
    const page = await get("messages", query).catch((error) => error);
    if (mine !== latest) return;
    const verbs = page instanceof Error ? [] : available;
    const which = match.text || match.selector ? "matches" : "all";
    show(
      actions,
      verbs.map((verb) => changeButton(verb, `${verb} ${which}…`, match)),
    );
    show(results, page instanceof Error ? failure(page) : listing(page));
  }

  function changeButton(verb, label, chosen, before) {
    const onclick = () => (before?.(), change(verb.toLowerCase(), chosen).then(load));
    return button(label, onclick, verb === "Purge" ? "risky" : "");
  }

  function listing({ items, scanned, next }) {
    const columns = [
      [
        "Message id",
        (row) => button(shortened(row.id, 40), () => open(row.number), "link"),
        "code",
      ],
      ["Sent", (row) => moment(row.timestamp), "tight"],
      [
        "Body",
        (row) => [
          row.in_flight && pill("in flight"),
          row.body_encoding === "text" ? row.body : pill("binary"),
        ],
        "preview",
      ],
      ["Deliveries", (row) => count(row.deliveries), "number"],
      ["Size", (row) => size(row.size), "number"],
    ];
    const turn = (label, to, possible) =>
      button(label, () => ((starts = to), load()), "", !possible);
    return [
      items.length
        ? table(columns, items)
        : empty(
            scanned ? `No match among ${counted(scanned, "message")}.` : "There are no messages.",
          ),
      (next !== null || starts.length > 1) &&
        h(
          "div.pager",
          h("span", `Page ${starts.length}`),
          turn("Previous", starts.slice(0, -1), starts.length > 1),
          turn(items.length < PAGE_SIZE ? "Search on" : "Next", [...starts, next], next !== null),
        ),
    ];
  }

  async function open(number) {
    const message = await get("message", { destination, number }).catch((error) => error);
    const close = () => dialog.close();
    const verbs = message instanceof Error || message.in_flight ? [] : available;
    const buttons = verbs.map((verb) =>
      changeButton(verb, `${verb}…`, { destination, number }, close),
    );
    const content = message instanceof Error ? failure(message) : details(message);
    const dialog = openDialog(
      "Message",
      [content, h("div.actions", buttons, button("Close", close))],
      "wide",
    );
  }

  function follow({ role, epoch }, holdsDeadLetters) {
    if (term === `${role} ${epoch}`) return;
    term = `${role} ${epoch}`;
    available = destination.startsWith("mqtt-session:")
      ? []
      : [...(holdsDeadLetters ? ["Retry"] : []), "Move", "Purge"];
    form.hidden = role !== "master";
    if (role === "master") return search();
    show(actions);
    show(results, empty("Messages are browsed on the master."));
  }

  const element = h(
    "section.card.flush",
    h("div.heading", h("h2", "Messages"), actions),
    form,
    results,
  );
  return { element, follow, reload: load };
}

export function subscriptionPage(root, query) {
  const browser = messageBrowser(query.get("queue") ?? "");
  root.append(
    h("div.title", h("h1", query.get("title") ?? "", pill("subscription"))),
    browser.element,
  );
  return ({ status }) => browser.follow(status, false);
}

function details(message) {
  const facts = {
    id: message.id,
    ...message.headers,
    sent: moment(message.timestamp),
    expires: message.expires ? moment(message.expires) : "never",
    priority: message.priority,
    persistent: message.persistent,
    deliveries: message.deliveries,
  };
  const list = (entries) =>
    h(
      "dl",
      entries.map(([name, value]) => [h("dt", name), h("dd", String(value))]),
    );
  const properties = Object.entries(message.properties);
  const notes = [
    message.body_kind,
    size(message.size),
    message.body_encoding === "base64" && "as Base64",
    message.truncated && "cut short",
  ];
  return h(
    "div.details",
    { tabindex: -1, autofocus: true },
    list(Object.entries(facts).map(([name, value]) => [name.replace("_", " "), value])),
    properties.length > 0 && [h("h3", "Properties"), list(properties)],
    h("h3", `Body (${notes.filter(Boolean).join(", ")})`),
    h("pre", message.body ?? "It is too large or too odd to show."),
  );
}
