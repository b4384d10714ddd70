// Connections, subscriptions and Spark's cursors.

import { pageLink, post } from "./api.js";
import { confirm } from "./dialogs.js";
import { h } from "./dom.js";
import { button, listPage, pill } from "./widgets.js";
import { count, counted, duration } from "./words.js";

const isMaster = ({ status }) => status.role === "master";
const optional = (text) => text ?? "–";

export const connectionsPage = (root) =>
  listPage(root, {
    title: "Connections",
    path: "connections",
    nothing: (overview) =>
      isMaster(overview) ? "No client is connected." : "Only the master has clients.",
    columns: () => [
      ["Address", (row) => [row.address, row.congested && pill("slow reader", "warn")], "tight"],
      ["Protocol", (row) => pill(row.protocol ?? "unknown")],
      ["Client id", (row) => optional(row.client_id), "name"],
      ["User", (row) => optional(row.user)],
      ["Sent", (row) => count(row.sent), "number"],
      ["Consumers", (row) => count(row.consumers), "number"],
      ["Unacknowledged", (row) => count(row.unacknowledged), "number"],
    ],
  });

export const subscriptionsPage = (root) =>
  listPage(root, {
    title: "Subscriptions",
    path: "subscriptions",
    nothing: () => "There are no consumers or durable subscriptions.",
    columns: (overview) => [
      ["Destination", (row) => [row.destination, row.durable && pill("durable")], "name"],
      ["Client id", (row) => optional(row.client_id), "wraps"],
      ["Name", subscriptionName, "wraps"],
      ["Selector", (row) => optional(row.selector), "code"],
      [
        "State",
        (row) =>
          !isMaster(overview) ? "–" : row.active ? pill("active", "good") : pill("offline", "warn"),
      ],
      ["Messages", (row) => count(row.messages), "number"],
      [
        "",
        (row) =>
          isMaster(overview) && !row.active && button("Remove…", () => unsubscribe(row), "risky"),
        "number",
      ],
    ],
  });

function subscriptionName({ queue, name, client_id }) {
  const href = queue && pageLink("subscription", { queue, title: name ?? client_id });
  return queue ? h("a", { href }, name ?? "MQTT session") : optional(name);
}

const unsubscribe = ({ queue, name, client_id, messages }) =>
  confirm({
    title: `Remove ${name ?? "the MQTT session"} of ${client_id}?`,
    text: `It holds ${counted(messages, "message")}, which will be gone for good.`,
    verb: "Remove",
    danger: true,
    act: async () =>
      `Removed, with ${counted((await post("subscriptions/delete", { queue })).count, "message")}.`,
  });

export const cursorsPage = (root) =>
  listPage(root, {
    title: "Spark cursors",
    path: "cursors",
    nothing: () =>
      "No Spark query has read from this group. Each streaming query keeps a cursor here.",
    columns: (overview) => [
      ["Cursor", (row) => row.name, "name"],
      ["Reads", (row) => row.destination, "wraps"],
      ["User", (row) => optional(row.user)],
      ["Held", (row) => count(row.held), "number"],
      [
        "For",
        (row) => duration(row.held_since && (overview.now - row.held_since) / 1000),
        "number",
      ],
      ["Released", (row) => count(row.released), "number"],
      ["", (row) => isMaster(overview) && button("Drop…", () => drop(row), "risky"), "number"],
    ],
  });

const drop = ({ name }) =>
  confirm({
    title: `Drop the cursor ${name}?`,
    text: "Its checkpoint becomes unusable, and what it has not read of topics is lost. What it holds of queues goes back to them.",
    verb: "Drop",
    danger: true,
    act: async () =>
      `Dropped; ${counted((await post("cursors/drop", { name })).requeued, "message")} requeued.`,
  });
