"""The audit's reasoning, as Spark SQL over the views `events` and `stores`.

Times are milliseconds. `stores` has each store's `end`; `live`, if what it held then is known
and among the events as 'held'; and `gap` and `since`, the position and time from which its
history is unbroken.
"""

from typing import Final

# One row for each message in each queue, with what became of it by the store's `end`.
COPIES: Final = """
WITH gathered AS (
    SELECT store, destination, number,
        max(messageId) AS id, max(timestamp) AS sent, max(originalDestination) AS original,
        max(persistent) AS persistent,
        min(position) FILTER (WHERE event IN ('enqueued', 'copied')) AS position,
        min(time) FILTER (WHERE event = 'enqueued') AS enqueued,
        max(peer) FILTER (WHERE event = 'enqueued') AS source,
        max(event) FILTER (WHERE removes) AS fate,
        max(position) FILTER (WHERE removes) AS left_position,
        max(time) FILTER (WHERE removes) AS left_at,
        max(peer) FILTER (WHERE removes) AS target,
        bool_or(event = 'held') AS held
    FROM (SELECT *, event NOT IN ('enqueued', 'copied', 'delivered', 'held') AS removes FROM events)
    WHERE number IS NOT NULL
    GROUP BY store, destination, number
), deletions AS (
    SELECT store, destination, max(position) AS deleted FROM events
    WHERE event = 'deleted' GROUP BY store, destination
)
SELECT gathered.*, CASE
        WHEN position >= `end` THEN 'later'
        WHEN destination IS NULL THEN 'passing'
        WHEN left_position < `end` THEN fate
        WHEN held THEN 'waiting'
        WHEN deleted > position THEN 'discarded'
        WHEN live AND position > gap THEN 'vanished'
        ELSE 'unknown'
    END AS status
FROM gathered JOIN stores USING (store) LEFT JOIN deletions USING (store, destination)
"""

# One row for each message and direction. It may pass the same way several times, so the two
# ends are compared by count. A copy that the sender still has may be a hand-over in doubt,
# and so may one that an operator discarded on its way.
HAND_OVERS: Final = """
WITH ends AS (
    SELECT id, store AS sender, target AS receiver, destination,
        1 AS sent, int(status = 'forwarded') AS surely_sent, 0 AS got, 0 AS surely_got
    FROM copies WHERE target IS NOT NULL AND persistent IS NOT false
    UNION ALL
    SELECT max(id), max(source), store, max(destination), 0, 0, 1, max(int(status != 'later'))
    FROM copies WHERE source IS NOT NULL AND persistent GROUP BY store, number
), counted AS (
    SELECT id, sender, receiver, max(destination) AS destination, sum(sent) AS sent,
        sum(surely_sent) AS surely_sent, sum(got) AS got, sum(surely_got) AS surely_got
    FROM ends GROUP BY id, sender, receiver
), at_sender AS (
    SELECT id, store AS sender, count_if(fate IS NULL) AS kept,
        min(least(sent, enqueued)) AS began
    FROM copies GROUP BY id, store
)
SELECT id, sender, receiver, destination, least(surely_sent, got) AS agreed,
    greatest(surely_sent - got, surely_got - sent - coalesce(kept, 0), 0) AS difference,
    CASE
        WHEN s.store IS NULL OR r.store IS NULL THEN 'elsewhere'
        WHEN surely_sent > got THEN if(r.live AND began > r.since, 'lost', 'unknown')
        WHEN surely_got > sent + kept THEN if(s.live AND began > s.since, 'doubled', 'unknown')
        WHEN kept IS NULL AND surely_got > 0 AND (s.gap > 0 OR NOT s.live) THEN 'unknown'
    END AS verdict,
    if(s.store IS NULL, sender, receiver) AS stranger
FROM counted LEFT JOIN at_sender USING (id, sender)
    LEFT JOIN stores s ON s.store = sender LEFT JOIN stores r ON r.store = receiver
"""

# An operator may put back a message that was dead-lettered, so such a copy excuses another.
FAULTS: Final = """
SELECT verdict AS kind, id, destination, sender AS store, receiver AS peer, if(verdict = 'lost',
    'it was handed over and never stored', 'it was stored more often than handed over') AS cause
FROM hand_overs WHERE verdict IN ('lost', 'doubled')
UNION ALL
SELECT 'lost', id, destination, store, NULL, 'it was never removed, yet is no longer held'
FROM copies WHERE status = 'vanished'
UNION ALL
SELECT 'doubled', id, destination, min(store), nullif(max(store), min(store)),
    'one send was stored twice'
FROM copies WHERE destination LIKE 'queue://%' AND original IS NULL AND id IS NOT NULL
GROUP BY id, sent, destination
HAVING count_if(source IS NULL AND enqueued IS NOT NULL AND status != 'later')
    - count_if(status IN ('dead-lettered', 'expired', 'discarded', 'released', 'unknown')) > 1
"""

FIRST_FAULTS: Final = """
SELECT kind, id, destination, store, peer, cause, total FROM (
    SELECT *, row_number() OVER (PARTITION BY kind ORDER BY id) AS place,
        count(*) OVER (PARTITION BY kind) AS total
    FROM faults
) WHERE place <= :most ORDER BY kind DESC, place
"""

VERDICTS: Final = """
SELECT verdict, if(verdict = 'elsewhere', stranger, NULL), sum(agreed), sum(difference)
FROM hand_overs GROUP BY 1, 2
"""

TOTALS: Final = """
SELECT count(DISTINCT id) FILTER (WHERE status != 'later'), count_if(status = 'waiting'),
    count_if(status = 'unknown')
FROM copies
"""

SPANS: Final = """
WITH gaps AS (SELECT store, max(position) AS gap FROM events WHERE event = 'missing' GROUP BY store)
SELECT store, min(time), max(time), coalesce(max(gap), 0), min(time) FILTER (WHERE position > gap)
FROM events LEFT JOIN gaps USING (store) GROUP BY store
"""

FLOWS: Final = """
SELECT store, destination, count(*) AS enqueued, count_if(status = 'acknowledged'),
    count_if(status = 'forwarded'), count_if(status = 'dead-lettered'),
    count_if(status = 'expired'), count_if(status = 'discarded'), count_if(status = 'waiting'),
    percentile_approx(left_at - enqueued, array(0.5, 0.95, 0.99))
        FILTER (WHERE status = 'acknowledged')
FROM copies WHERE status != 'later' AND destination NOT LIKE 'internal://%'
GROUP BY store, destination ORDER BY 3 DESC, destination, store LIMIT :most
"""

DEPTH_CHANGES: Final = """
SELECT store, destination, int(greatest(time - :first, 0) / :step) AS place, sum(change)
FROM copies JOIN listed USING (store, destination)
    LATERAL VIEW stack(2, coalesce(enqueued, 0), 1, left_at, -1) AS time, change
WHERE status = 'waiting' AND change = 1 OR status = fate
GROUP BY 1, 2, 3
"""

# What is scheduled or retained is meant to wait.
STUCK: Final = """
SELECT store, destination, count(*), min(coalesce(enqueued, sent)) AS since, min_by(id, number)
FROM copies
WHERE status = 'waiting' AND coalesce(enqueued, sent, 0) <= :before
    AND destination NOT IN ('internal://schedule', 'mqtt-retained://')
GROUP BY store, destination ORDER BY since LIMIT :most
"""

TRACE: Final = """
SELECT coalesce(time, :now), store, destination, if(event = 'held', 'waiting', event), peer
FROM events SEMI JOIN (SELECT store, number FROM copies WHERE id = :id) USING (store, number)
WHERE event != 'copied'
ORDER BY 1, if(event = 'forwarded', 1, 0), store, position LIMIT :most
"""
