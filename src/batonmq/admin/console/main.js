// Chooses the page, and keeps it up to date. A page fills `root` and returns its refresh.

import { get, masterLink } from "./api.js";
import { track } from "./charts.js";
import { destinationPage, destinationsPage } from "./destinations.js";
import { h, show } from "./dom.js";
import { connectionsPage, cursorsPage, subscriptionsPage } from "./lists.js";
import { subscriptionPage } from "./messages.js";
import { overviewPage } from "./overview.js";
import { pill } from "./widgets.js";
import { duration, sentence } from "./words.js";

const PERIOD = 1000;
const MAX_PERIOD = 5000;
const PATIENCE = 5000;

const TABS = {
  "": "Overview",
  destinations: "Destinations",
  connections: "Connections",
  subscriptions: "Subscriptions",
  cursors: "Spark cursors",
};
const PAGES = new Map([
  ["", overviewPage],
  ["destinations", destinationsPage],
  ["destination", destinationPage],
  ["connections", connectionsPage],
  ["subscriptions", subscriptionsPage],
  ["subscription", subscriptionPage],
  ["cursors", cursorsPage],
]);

const part = (selector) => document.querySelector(selector);
let refresh;
let overview;
let heardAt;

function navigate() {
  const [, named = "", query] = location.hash.match(/^#\/([a-z]*)\??(.*)$/) ?? [];
  const page = PAGES.has(named) ? named : "";
  const current = (tab) => [page, `${page}s`].includes(tab) && "page";
  show(
    part("nav"),
    Object.entries(TABS).map(([tab, title]) =>
      h("a", { href: `#/${tab}`, "aria-current": current(tab) }, title),
    ),
  );
  const root = h("div.stack");
  part("main").replaceChildren(root);
  refresh = PAGES.get(page)(root, new URLSearchParams(query));
  if (overview) refresh(overview);
}

function showRole({ status, uptime_seconds }) {
  const tone = status.role === "master" ? "master" : status.ready ? "good" : "warn";
  document.title = `${status.name} · ${status.role} · batonmq`;
  show(
    part("#identity"),
    h("span.note", { title: `batonmq ${status.version}` }, `up ${duration(uptime_seconds)}`),
    h("b", status.name),
    pill(status.role, tone),
  );
  if (status.role === "master") return show(part("#banner"));
  const href = status.master && masterLink(status.master);
  show(
    part("#banner"),
    h(
      "p",
      status.master
        ? `This is a standby. Clients, and changes, go to ${status.master.name}. `
        : sentence(`This broker is not serving: ${status.reason}`),
      href && h("a", { href }, "Open the master’s console →"),
    ),
  );
}

function showSilence(error) {
  const age = heardAt ? ` What you see is ${duration((Date.now() - heardAt) / 1000)} old.` : "";
  show(
    part("#banner"),
    h(
      "p.bad",
      `${sentence(error.message)}${age} If it was the master, a standby may have taken over. Still trying.`,
    ),
  );
  show(part("#identity"), h("b", overview?.status.name), pill("no answer", "bad"));
}

async function poll() {
  const began = performance.now();
  try {
    const reply = await get("overview", {}, PATIENCE).catch((error) => error);
    document.body.classList.toggle("stale", reply instanceof Error);
    if (reply instanceof Error) return showSilence(reply);
    overview = { ...reply, history: track("", reply.totals, reply.status) };
    heardAt = Date.now();
    showRole(overview);
    await refresh(overview);
  } finally {
    // The more a broker has to list, the less often it is asked.
    const pause = document.hidden ? MAX_PERIOD : 4 * (performance.now() - began);
    setTimeout(poll, Math.min(Math.max(pause, PERIOD), MAX_PERIOD));
  }
}

addEventListener("hashchange", navigate);
navigate();
poll();
