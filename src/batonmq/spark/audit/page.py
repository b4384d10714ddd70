"""A report as one web page, with no script and nothing to fetch."""

import math
from html import escape
from importlib.resources import files
from typing import Final

from batonmq.spark.audit.report import Flow, Report
from batonmq.spark.audit.tables import Table, findings, measures, verdict
from batonmq.spark.audit.words import duration, moment

MAX_CHARTED: Final = 12
_WIDTH, _HEIGHT = 300, 80


def page_of(report: Report) -> str:
    style = files(__package__).joinpath("page.css").read_text()
    groups = ", ".join(store.name for store in report.stores)
    limits = "".join(f"<li>{escape(limit)}</li>" for limit in report.limits)
    mood = "bad" if not report.balanced else "partial" if report.limits else "good"
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>batonmq audit</title><style>{style}</style></head><body>
<header><p class="brand"><b>batonmq</b> audit</p>
<h1 class="{mood}">{escape(verdict(report))}</h1>
<p class="quiet">{escape(groups)} &middot; {moment(report.first)} to {moment(report.last)} UTC</p>
</header>
<div class="tiles">{_tiles(report)}</div>
{limits and f'<section class="limits"><h2>What limits this answer</h2><ul>{limits}</ul></section>'}
{"".join(map(_table, findings(report)))}
{_charts(report)}
{"".join(map(_table, measures(report)))}
<footer class="quiet">Made {moment(report.made)} UTC. Latency runs from enqueued to acknowledged.
Messages kept only in memory are not seen.</footer></body></html>
"""


def _tiles(report: Report) -> str:
    stuck = sum(each.messages for each in report.stuck)
    tiles = (
        ("Messages", report.messages, ""),
        ("Hand-overs", report.hand_overs, ""),
        ("Waiting", report.waiting, ""),
        ("Stuck", stuck, "partial" if stuck else ""),
        ("Doubled", report.doubled, "bad" if report.doubled else "good"),
        ("Lost", report.lost, "bad" if report.lost else "good"),
    )
    return "".join(f'<div><b class="{mood}">{n:,}</b>{label}</div>' for label, n, mood in tiles)


def _table(table: Table) -> str:
    def line(tag: str, cells: list[str]) -> str:
        sides = (' class="number"' if h.startswith(">") else "" for h in table.headings)
        pairs = zip(sides, cells, strict=True)
        return f"<tr>{''.join(f'<{tag}{side}>{escape(cell)}</{tag}>' for side, cell in pairs)}</tr>"

    body = f'<p class="quiet">{table.when_empty}</p>'
    if table.rows:
        head = line("th", [heading.lstrip(">") for heading in table.headings])
        rows = "".join(line("td", row) for row in table.rows)
        body = f'<div class="scroll"><table>{head}{rows}</table></div>'
    return f"<section><h2>{table.title}</h2>{body}</section>"


def _charts(report: Report) -> str:
    if not (flows := report.flows[:MAX_CHARTED]):
        return ""
    depths = "".join(_depth_chart(report, flow) for flow in flows)
    key = (
        '<span class="key takeover">takeover</span>'
        if any(s.takeovers for s in report.stores)
        else ""
    )
    charts = f'<section><h2>Depth over time {key}</h2><div class="charts">{depths}</div></section>'
    if timed := [flow for flow in flows if flow.latency["p99"] is not None]:
        keys = "".join(f'<span class="key {name}">{name}</span>' for name in timed[0].latency)
        charts += f"<section><h2>Latency {keys}</h2>{_latency_chart(report, timed)}</section>"
    return charts


def _label(report: Report, flow: Flow) -> str:
    return f"{escape(flow.destination)} <small>{escape(report.name_of(flow.store))}</small>"


def _depth_chart(report: Report, flow: Flow) -> str:
    peak, step = max(flow.depth["peak"], 1), _WIDTH / (len(flow.depths) - 1)
    points = " ".join(
        f"{place * step:.1f},{_HEIGHT - 1 - (_HEIGHT - 4) * depth / peak:.1f}"
        for place, depth in enumerate(flow.depths)
    )
    span = max(report.last - report.first, 1)
    takeovers = next(store.takeovers for store in report.stores if store.id == flow.store)
    marks = "".join(
        f'<path class="takeover" d="M{_WIDTH * (at - report.first) / span:.1f} 0V{_HEIGHT}"/>'
        for at in takeovers
    )
    shown = slice(11, None) if span < 86_400_000 else slice(16)
    return (
        f"<figure><figcaption><span>{_label(report, flow)}</span>"
        f"<small>peak {flow.depth['peak']:,}</small></figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none" role="img" '
        f'aria-label="Depth over time"><polygon points="0,{_HEIGHT} {points} {_WIDTH},{_HEIGHT}"/>'
        f'<polyline points="{points}"/>{marks}</svg><div class="axis">'
        f"<span>{moment(report.first)[shown]}</span><span>{moment(report.last)[shown]}</span>"
        "</div></figure>"
    )


def _latency_chart(report: Report, flows: list[Flow]) -> str:
    """On a logarithmic scale from 1 ms."""

    def decades(seconds: float | None) -> float:
        return math.log10(max((seconds or 0) * 1000, 1))

    top = max(math.ceil(max(decades(flow.latency["p99"]) for flow in flows)), 1)
    rows = []
    for flow in flows:
        bars = "".join(
            f'<i class="{name}" style="width:{100 * decades(seconds) / top:.1f}%" '
            f'title="{name}: {duration(seconds)}"></i>'
            for name, seconds in reversed(flow.latency.items())
        )
        rows.append(f'<span>{_label(report, flow)}</span><div class="bars">{bars}</div>')
    ticks = "".join(
        f'<span style="left:{100 * n / top:.1f}%">{duration(10**n / 1000)}</span>'
        for n in range(top + 1)
    )
    return (
        f'<div class="latency">{"".join(rows)}<span></span><div class="ticks">{ticks}</div></div>'
    )
