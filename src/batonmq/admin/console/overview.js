// The first page: is my group healthy?

import { post } from "./api.js";
import { trafficCharts } from "./charts.js";
import { confirm } from "./dialogs.js";
import { h, show, svg } from "./dom.js";
import { picture } from "./picture.js";
import { button, empty, tile } from "./widgets.js";
import { count, counted, duration, moment, sentence, size } from "./words.js";

const MARKS = {
  good: "M7 12.5l3.4 3.4L17 9",
  warn: "M12 7v6m0 3.8v.2",
  bad: "M8.5 8.5l7 7m0-7l-7 7",
};

export function overviewPage(root) {
  let before;
  return (overview) => {
    const { status } = overview;
    show(
      root,
      verdict(overview),
      h(
        "div.split",
        h(
          "section.card",
          h(
            "div.heading",
            h("h2", "Brokers and bridges"),
            status.role !== "master" && h("span.note", "Only the master has bridges"),
          ),
          h("div.scrolls", picture(overview)),
        ),
        h("section.card.takeovers", h("div.heading", h("h2", "Takeovers")), timeline(overview)),
      ),
      tiles(overview, before),
      trafficCharts(overview.history),
    );
    before = overview;
  };
}

function verdict({ status, problems, standby_ready }) {
  const isMaster = status.role === "master";
  const tone = problems.some(({ level }) => level === "critical")
    ? "bad"
    : problems.length
      ? "warn"
      : "good";
  const headline = {
    good: "This group is healthy",
    warn: "Serving, but it needs attention",
    bad: "This group needs help now",
  }[tone];
  const summary = !isMaster
    ? `${status.master?.name} is the master, and ${status.name} is ready to take over.`
    : `${status.name} is the master${standby_ready ? ", and a standby is ready to take over" : ""}.`;
  return h(
    `section.verdict.${tone}`,
    svg(
      "svg.mark",
      { viewBox: "0 0 24 24", "aria-hidden": "true" },
      svg("circle", { cx: 12, cy: 12, r: 12 }),
      svg("path", { d: MARKS[tone] }),
    ),
    h(
      "div",
      h("h1", headline),
      problems.length ? problems.map(({ text }) => h("p", text)) : h("p", summary),
    ),
    isMaster && standby_ready && button("Hand over…", handOver),
  );
}

const handOver = () =>
  confirm({
    title: "Hand the master role to a standby?",
    text: "Clients are disconnected, and find the new master. No confirmed message is lost; non-persistent ones that wait in memory are.",
    verb: "Hand over",
    act: async () => {
      await post("handover");
      return "Handing over.";
    },
  });

function timeline({ takeovers, now }) {
  if (!takeovers.length) return empty("No broker has been master yet.");
  const entry = ({ epoch, time, broker, reason }) =>
    h(
      "li",
      h(
        "div",
        h("b", broker),
        " became master",
        h("time", { title: moment(time) }, `${duration((now - time) / 1000)} ago`),
      ),
      h("p", `Epoch ${epoch}. ${sentence(reason || "no reason was recorded")}`),
    );
  return h("ol.timeline", { tabindex: 0 }, takeovers.map(entry));
}

function tiles({ status, totals, commits, commit_seconds }, before) {
  const { store } = status;
  const since = before && before.commits < commits ? before : { commits: 0, commit_seconds: 0 };
  const sync = (1000 * (commit_seconds - since.commit_seconds)) / (commits - since.commits);
  return h(
    "div.tiles",
    tile(
      "Messages",
      count(totals.messages),
      `${counted(totals.queues, "queue")}, ${counted(totals.topics, "topic")}`,
    ),
    tile(
      "Dead letters",
      count(totals.dead_letters),
      totals.dead_letters ? "waiting for a decision" : "none waiting",
      totals.dead_letters ? "warn" : "",
    ),
    tile(
      "Connections",
      count(status.connections),
      status.role === "master"
        ? counted(totals.consumers, "consumer")
        : "only the master has clients",
    ),
    tile("Store", size(store.used ?? store.live), `of ${size(store.limit)}`),
    commits
      ? tile("Sync", `${sync.toFixed(1)} ms`, "for each commit")
      : tile("Lag", count(status.lag), "records behind the master"),
  );
}
