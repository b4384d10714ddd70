// Charts of what this page has seen since it was opened. The broker keeps no history.

import { h, svg } from "./dom.js";
import { brief, duration } from "./words.js";

const KEPT = 10 * 60_000;
const SHORTEST = 30_000;
const MAX_TRACKED = 500;
const WIDTH = 600;
const HEIGHT = 100;

const histories = new Map();

/** Adds a sample of something with `messages`, `enqueued` and `dequeued`; returns all so far. */
export function track(key, { messages, enqueued, dequeued }, { role, epoch }) {
  const time = Date.now();
  const history = (histories.get(key) ?? []).filter((sample) => sample.time > time - KEPT);
  const last = history.at(-1);
  if (last && time - last.time < 500) return history;
  const sample = { time, term: role === "master" ? epoch : null, messages, enqueued, dequeued };
  // Counts start again with each master, and a standby has none.
  if (last && sample.term !== null && last.term === sample.term) {
    const rate = (field) => (Math.max(sample[field] - last[field], 0) * 1000) / (time - last.time);
    Object.assign(sample, { in: rate("enqueued"), out: rate("dequeued") });
  }
  histories.delete(key);
  histories.set(key, [...history, sample]);
  if (histories.size > MAX_TRACKED) histories.delete(histories.keys().next().value);
  return histories.get(key);
}

export function trafficCharts(history) {
  return h(
    "div.charts",
    chart("Depth", history, [["messages", "messages", "one"]]),
    history.at(-1).term !== null &&
      chart("Messages a second", history, [
        ["in", "in", "one"],
        ["out", "out", "two"],
      ]),
  );
}

export function sparkline(history) {
  const recent = history.slice(-60);
  return plot("spark", line(recent, "messages", "one", scaleOf(recent, ["messages"], 1)));
}

function chart(title, history, series) {
  const scale = scaleOf(
    history,
    series.map(([field]) => field),
  );
  const legend = series.map(([field, label, tone]) =>
    h(`span.key.${tone}`, h("b", brief(history.at(-1)[field])), ` ${label}`),
  );
  const grid = [0, HEIGHT / 2, HEIGHT].map((y) => svg("path.grid", { d: `M0 ${y}H${WIDTH}` }));
  return h(
    "section.card",
    h("div.heading", h("h2", title), h("div.legend", legend)),
    h(
      "div.chart",
      { role: "img", "aria-label": `${title}, over time` },
      h(
        "div.y-axis",
        [scale.top, scale.top / 2, 0].map((value) => h("span", brief(value))),
      ),
      plot(
        "plot",
        grid,
        series.map(([field, , tone]) => line(history, field, tone, scale)),
      ),
      h("div.x-axis", h("span", `${duration(scale.span / 1000)} ago`), h("span", "now")),
    ),
  );
}

function plot(kind, ...children) {
  return svg(
    `svg.${kind}`,
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
    children,
  );
}

function scaleOf(history, fields, shortest = SHORTEST) {
  const most = Math.max(
    2,
    ...history.flatMap((sample) => fields.map((field) => sample[field] ?? 0)),
  );
  const magnitude = 10 ** Math.floor(Math.log10(most));
  const end = history.at(-1).time;
  return {
    top: magnitude * [1, 2, 4, 6, 8, 10].find((step) => step * magnitude >= most),
    end,
    span: Math.max(end - history[0].time, shortest),
  };
}

function line(history, field, tone, { top, end, span }) {
  const points = history
    .filter((sample) => sample[field] != null)
    .map((sample) => [
      WIDTH * (1 - (end - sample.time) / span),
      HEIGHT * (1 - sample[field] / top),
    ]);
  if (!points.length) return null;
  const d = `M${points.map((point) => point.map((n) => n.toFixed(1)).join(" ")).join("L")}`;
  return svg(
    `g.${tone}`,
    svg("path.area", { d: `${d}V${HEIGHT}H${points[0][0].toFixed(1)}Z` }),
    svg("path.line", { d }),
  );
}
