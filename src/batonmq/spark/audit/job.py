"""Joins the journals of many groups, and draws up the report."""

import time
from collections import Counter
from contextlib import ExitStack
from functools import reduce
from itertools import accumulate
from typing import Any, Final

from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from batonmq.core.claims import SUBSCRIPTION_PREFIX, describe_cursors
from batonmq.model.destination import KINDS, covers, members
from batonmq.spark.audit import queries
from batonmq.spark.audit.groups import Group
from batonmq.spark.audit.report import Fault, Flow, Report, Step, Store, Stuck
from batonmq.spark.audit.words import moment

MAX_LISTED: Final = 200  # Destinations, faults of one kind, and steps of a trace.
DEPTH_STEPS: Final = 120
CLOCK_SLACK_MS: Final = 60_000  # How far two groups' clocks are trusted to agree.
_FAR: Final = 2**62


def audit(
    spark: SparkSession,
    groups: list[Group],
    stuck_after: float = 0,
    message_id: str | None = None,
    *,
    measured: bool = True,
) -> Report:
    """Unless `measured`, it only looks for what was lost or doubled."""
    with ExitStack() as cleanup:
        job = _Audit(spark, groups, cleanup)
        job.judge()
        if measured:
            job.measure()
            job.find_stuck(stuck_after)
        if message_id is not None:
            job.trace(message_id)
        return job.report


class _Audit:
    def __init__(self, spark: SparkSession, groups: list[Group], cleanup: ExitStack) -> None:
        self._spark, self._cleanup = spark, cleanup
        self._groups = {group.id: group for group in groups}
        now = int(time.time() * 1000)
        self.report = Report(now, now, now, [])
        # Kept, so that every query sees the same events while a live store moves on.
        self._keep("events", reduce(DataFrame.unionByName, map(self._events_of, groups)))
        self._survey()
        self._keep("copies", spark.sql(queries.COPIES))
        self._keep("hand_overs", spark.sql(queries.HAND_OVERS))
        spark.sql(queries.FAULTS).createOrReplaceTempView("faults")

    def judge(self) -> None:
        report = self.report
        [(report.messages, report.waiting, unknown)] = self._ask(queries.TOTALS)
        for *fault, total in self._ask(queries.FIRST_FAULTS, most=MAX_LISTED):
            report.faults.append(Fault(*fault))
            setattr(report, fault[0], total)
        if unknown:
            report.limits.append(f"What became of {unknown:,} messages is in missing history.")
        for verdict, stranger, agreed, difference in self._ask(queries.VERDICTS):
            report.hand_overs += agreed
            if verdict == "unknown":
                report.limits.append(
                    "Some hand-overs cannot be checked, for want of history at one end."
                )
            elif verdict == "elsewhere" and difference:
                report.limits.append(
                    f"{difference:,} hand-overs to or from store {stranger} were not checked. "
                    "Add that store to the audit."
                )

    def measure(self) -> None:
        report, rows = self.report, self._ask(queries.FLOWS, most=MAX_LISTED + 1)
        if len(rows) > MAX_LISTED:
            report.limits.append(f"Only the {MAX_LISTED} busiest destinations are listed.")
        rows = rows[:MAX_LISTED]
        self._table("listed", [row[:2] for row in rows], store="string", destination="string")
        step = (report.last - report.first + 1) / DEPTH_STEPS
        changes: Counter[tuple[str, str, int]] = Counter()
        for store, queue, place, n in self._ask(
            queries.DEPTH_CHANGES, first=report.first, step=step
        ):
            changes[store, queue, place] += n
        for *head, latencies in rows:
            depths = list(accumulate(changes[head[0], head[1], at] for at in range(DEPTH_STEPS)))
            ranked = sorted(depths)
            depth = {f"p{n}": ranked[n * DEPTH_STEPS // 100] for n in (50, 95)}
            seconds = [each / 1000 for each in latencies] if latencies else [None] * 3
            latency = dict(zip(("p50", "p95", "p99"), seconds, strict=True))
            fields: list[Any] = [*head, latency, depth | {"peak": ranked[-1]}, depths]
            report.flows.append(Flow(*fields))

    def find_stuck(self, seconds: float) -> None:
        before = self.report.made - int(seconds * 1000)
        for store, queue, count, since, oldest in self._ask(
            queries.STUCK, before=before, most=MAX_LISTED
        ):
            cursors = _cursors_on(self._groups[store], queue)
            self.report.stuck.append(Stuck(store, queue, count, since, oldest, cursors))

    def trace(self, message_id: str) -> None:
        rows = self._ask(queries.TRACE, id=message_id, now=self.report.made, most=MAX_LISTED)
        self.report.trace = [Step(*row) for row in rows]

    def _events_of(self, group: Group) -> DataFrame:
        reader = self._spark.read.format("batonmq-journal").options(**group.history.options())
        events = reader.load(endingPosition=max(group.reach, 1)).drop("sentTo", "size")
        events = events.withColumns({name: F.unix_millis(name) for name in ("time", "timestamp")})
        if not (table := group.held()).num_rows:
            return events
        labels = {"store": F.lit(group.id), "event": F.lit("held")}
        held = self._spark.createDataFrame(table).withColumns(labels)
        return events.unionByName(held, allowMissingColumns=True)

    def _survey(self) -> None:
        report, stores = self.report, []
        spans = {store: rest for store, *rest in self._ask(queries.SPANS)}
        names = {store: _name_of(group) for store, group in self._groups.items()}
        for store, group in self._groups.items():
            first, last, gap, since = spans.get(store, (None, None, 0, None))
            is_unique = list(names.values()).count(names[store]) == 1
            name = names[store] if is_unique else f"{names[store]} {store[:8]}"
            takeovers = (
                [e.time for e in group.state.takeovers if e.epoch > 1] if group.state else []
            )
            is_live = group.state is not None
            report.stores.append(Store(store, name, first, last, is_live and not gap, takeovers))
            trusted = -_FAR if not gap else _FAR if since is None else since + CLOCK_SLACK_MS
            stores.append((store, group.end, is_live, gap, trusted))
            if gap:
                start = "is missing" if since is None else f"has gaps before {moment(since)} UTC"
                report.limits.append(
                    f"The history of {name} {start}. Set store.archive to keep it all, "
                    "and name the archive too."
                )
            if not is_live:
                report.limits.append(
                    f"Only the archive of {name} was read. Name its store too, for what came later."
                )
        report.first = min((s.first for s in report.stores if s.first), default=report.made)
        report.last = max((s.last for s in report.stores if s.last), default=report.made)
        columns = {"store": "string", "end": "long", "live": "boolean", "gap": "long"}
        self._table("stores", stores, **columns, since="long")

    def _table(self, name: str, rows: list[Any], **columns: str) -> None:
        schema = ", ".join(f"`{column}` {kind}" for column, kind in columns.items())
        self._spark.createDataFrame(rows, schema).coalesce(1).createOrReplaceTempView(name)

    def _keep(self, name: str, rows: DataFrame) -> None:
        rows.persist().createOrReplaceTempView(name)
        self._cleanup.callback(rows.unpersist)

    def _ask(self, query: str, **arguments: object) -> list[Row]:
        return self._spark.sql(query, arguments).collect()


def _name_of(group: Group) -> str:
    brokers = sorted({each.broker for each in group.state.takeovers}) if group.state else []
    return "/".join(brokers) or group.id[:8]


def _cursors_on(group: Group, queue: str) -> list[str]:
    def reads(cursor: dict[str, Any]) -> bool:
        if queue.startswith(KINDS):
            return any(covers(pattern, queue) for pattern in members(cursor["destination"]))
        return bool(queue == SUBSCRIPTION_PREFIX + cursor["name"])

    cursors = describe_cursors(group.state) if group.state else []
    return [cursor["name"] for cursor in cursors if cursor["held"] and reads(cursor)]
