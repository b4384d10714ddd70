"""A report as plain tables, which the terminal and the web page both show."""

from collections.abc import Iterator
from typing import NamedTuple

from batonmq.spark.audit.report import Report
from batonmq.spark.audit.words import duration, moment


class Table(NamedTuple):
    title: str
    headings: list[str]  # One that starts with ">" is set to the right.
    rows: list[list[str]]
    when_empty: str = ""


def verdict(report: Report) -> str:
    if not report.balanced:
        return (
            f"{report.lost:,} lost and {report.doubled:,} doubled, of {report.messages:,} messages."
        )
    scope = " in the history that could be seen" if report.limits else ""
    return f"{report.messages:,} messages, none lost and none doubled{scope}."


def findings(report: Report) -> Iterator[Table]:
    name = report.name_of
    if report.trace is not None:
        steps = [
            [
                f"{moment(step.time)}.{step.time % 1000:03}",
                name(step.store),
                step.destination or "",
                step.event
                if step.peer is None
                else f"{step.event} {'from' if step.event == 'enqueued' else 'to'} "
                + name(step.peer),
            ]
            for step in report.trace
        ]
        headings = ["Time (UTC)", "Group", "Destination", "Event"]
        yield Table("Where the message went", headings, steps, "No journal has that message.")
    if report.faults:
        faults = [
            [
                fault.kind,
                fault.message_id or "?",
                fault.destination or "",
                " \u2192 ".join(name(store) for store in (fault.store, fault.peer) if store),
                fault.cause,
            ]
            for fault in report.faults
        ]
        yield Table("Lost or doubled", ["Fault", "Message", "Destination", "Where", "Why"], faults)
    stuck = [
        [
            name(each.store),
            each.destination,
            f"{each.messages:,}",
            duration(each.since and (report.made - each.since) / 1000),
            "?" if each.since is None else moment(each.since),
            each.oldest or "?",
            ", ".join(each.cursors),
        ]
        for each in report.stuck
    ]
    headings = ["Group", "Destination", ">Messages", ">For", "Since (UTC)", "Oldest", "Cursors"]
    yield Table("Stuck", headings, stuck, "Nothing is stuck.")


def measures(report: Report) -> Iterator[Table]:
    counts, speeds = [], []
    for flow in report.flows:
        head = [report.name_of(flow.store), flow.destination]
        numbers = flow.enqueued, flow.acknowledged, flow.forwarded, flow.dead_lettered
        numbers_too = flow.expired, flow.discarded, flow.waiting
        counts.append(head + [f"{number:,}" for number in (*numbers, *numbers_too)])
        depths = [f"{number:,}" for number in flow.depth.values()]
        speeds.append(head + list(map(duration, flow.latency.values())) + depths)
    fates = [">In", ">Acked", ">Forwarded", ">Dead", ">Expired", ">Dropped", ">Waiting"]
    yield Table("Messages", ["Group", "Destination", *fates], counts, "There were none.")
    if speeds:
        headings = [">Latency p50", ">p95", ">p99", ">Depth p50", ">p95", ">Peak"]
        yield Table("Latency and depth", ["Group", "Destination", *headings], speeds)
