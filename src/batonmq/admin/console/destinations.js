// The list of queues and topics, and the page of one.

import { get, pageLink } from "./api.js";
import { sparkline, track, trafficCharts } from "./charts.js";
import { send } from "./dialogs.js";
import { h, show } from "./dom.js";
import { messageBrowser } from "./messages.js";
import { button, choice, failure, listPage, pill, tile } from "./widgets.js";
import { bareName, brief, count, counted, duration, size } from "./words.js";

const KINDS = { "": "All kinds", queue: "Queues", topic: "Topics" };
const ORDERS = {
  messages: "Deepest first",
  name: "By name",
  enqueued: "Busiest first",
  consumers: "Most consumers",
};

const labels = (row) => [pill(row.kind), row.holds_dead_letters && pill("dead letters", "warn")];

export function destinationsPage(root) {
  const sending = button("Send…", () => send(""), "primary", true);
  const refresh = listPage(root, {
    title: "Destinations",
    path: "destinations",
    query: { sort: "messages" },
    nothing: () => "There are no destinations yet. A queue is created when it is first used.",
    tools: [
      (change) => choice("Kind", KINDS, (kind) => change({ kind })),
      (change) => choice("Order", ORDERS, (sort) => change({ sort })),
      () => sending,
    ],
    prepare: (row, { status }) => ({ ...row, history: track(row.name, row, status) }),
    columns: ({ status }) => [
      [
        "Name",
        (row) => [
          h("a", { href: pageLink("destination", { name: row.name }) }, bareName(row.name)),
          labels(row),
        ],
        "name",
      ],
      ["Trend", (row) => sparkline(row.history)],
      ["Depth", (row) => h("b", count(row.messages)), "number"],
      ["Size", (row) => size(row.bytes), "number"],
      ...(status.role === "master" ? SERVING_COLUMNS : []),
    ],
  });
  return (overview) => {
    sending.disabled = overview.status.role !== "master";
    return refresh(overview);
  };
}

const SERVING_COLUMNS = [
  ["In / s", (row) => brief(row.history.at(-1).in), "number"],
  ["Out / s", (row) => brief(row.history.at(-1).out), "number"],
  ["Consumers", (row) => count(row.consumers), "number"],
  ["Oldest", (row) => duration(row.oldest_age_seconds), "number"],
];

export function destinationPage(root, query) {
  const name = query.get("name") ?? "";
  const summary = h("div.stack");
  const browser = /^(temp-)?topic:/.test(name) ? null : messageBrowser(name);
  root.append(summary, browser?.element ?? "");
  return async ({ status }) => {
    const isMaster = status.role === "master";
    const row = await get("destination", { destination: name }).catch((error) => error);
    if (row instanceof Error) return show(summary, h("section.card", failure(row)));
    const served = (figure) => count(isMaster ? figure : null);
    const sendOne = () => send(name).then(() => browser?.reload());
    show(
      summary,
      h(
        "div.title",
        h("h1", bareName(row.name), labels(row)),
        h(
          "div.tools",
          !browser && h("a", { href: "#/subscriptions" }, "Its messages wait in subscriptions"),
          button("Send…", sendOne, "primary", !isMaster),
        ),
      ),
      h(
        "div.tiles",
        tile("Depth", count(row.messages), `${size(row.bytes)}, ${count(row.in_flight)} in flight`),
        tile("Oldest", duration(row.oldest_age_seconds), "since it was sent"),
        tile("Consumers", served(row.consumers), counted(row.producers, "producer")),
        tile("Enqueued", served(row.enqueued), "under this master"),
        tile("Dequeued", served(row.dequeued), `${count(row.expired)} expired`),
      ),
      trafficCharts(track(row.name, row, status)),
    );
    browser?.follow(status, row.holds_dead_letters);
  };
}
