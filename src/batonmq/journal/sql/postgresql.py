"""PostgreSQL, through asyncpg."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Final

import asyncpg  # type: ignore[import-untyped]

from batonmq.config.store_urls import DatabaseUrl, Endpoint
from batonmq.journal.base import StoreError, Unavailable
from batonmq.journal.sql.driver import MissingTable, Row, Statement, Value
from batonmq.journal.sql.tls import client_context
from batonmq.model.errors import BatonError

WORDS: Mapping[str, str] = {
    "blob": "BYTEA",
    "int": "INTEGER",
    "table_options": "",
    "now": "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)",
    "guarded": "EXISTS (SELECT 1 FROM guard)",
    "is_held": "NOT pg_try_advisory_xact_lock_shared(presence)",
    "upsert": "ON CONFLICT (id) DO UPDATE SET",
    # Uncompressed, a part of a value can be read without the rest.
    "store_plainly": "ALTER TABLE {table} ALTER COLUMN data SET STORAGE EXTERNAL",
}

_POOLER: Final = "if there is a pooler, give it session mode or connect past it"
_REMEDIES: Final = {
    **dict.fromkeys(("26000", "42P05"), _POOLER),  # Our prepared statements are elsewhere.
    "28": "check the user and password in the URL, and the server's pg_hba.conf",
    "3D000": "create the database, or correct its name in the URL",
    "3F000": "create the schema and grant this user USAGE and CREATE on it",
    "42501": "grant this user CREATE on the schema, and SELECT, INSERT, UPDATE and DELETE "
    "on its batonmq tables",
}
# Connection, transaction state, rollback, resources, lock, shutdown and I/O errors; then those
# of two brokers that create one table at once.
_PASSING: Final = ("08", "25", "40", "53", "55", "57", "58", "23505", "42P07", "42710")
_RELAXED_COMMITS: Final = ("off", "local")  # They wait for no disk, or for no standby.


class _Connection:
    def __init__(self, raw: asyncpg.Connection, relaxed_commits: bool) -> None:
        self._raw = raw
        self._relaxed_commits = relaxed_commits
        self._held: set[int] = set()
        self._outran_standby = False
        raw.add_log_listener(self._on_notice)

    def _on_notice(self, _: object, notice: asyncpg.PostgresLogMessage) -> None:
        # A commit that is cancelled while it waits for a standby succeeds, with only a warning.
        # That has no code of its own, and its words depend on the server's language.
        self._outran_standby |= notice.server_source_function == "SyncRepWaitForLSN"

    async def query(self, sql: str, values: Sequence[Value]) -> Sequence[Row]:
        rows: Sequence[Row] = await self._raw.fetch(sql, *values)
        if self._outran_standby:
            raise Unavailable("a commit was cancelled before the synchronous standby had it")
        return rows

    async def write(self, guard: Statement, then: Sequence[Statement]) -> bool:
        statements = (guard, *then)
        sql = _as_one_statement(tuple((text, len(values)) for text, values in statements))
        return bool(await self.query(sql, [value for _, values in statements for value in values]))

    async def hold(self, key: int) -> bool:
        if key in self._held:  # Taking it again would count up for ever.
            await self._raw.fetchval("SELECT 1")
        elif await self._raw.fetchval("SELECT pg_try_advisory_lock($1)", key):
            self._held.add(key)
        return key in self._held

    async def end_stalled_writers(self, table: str) -> None:
        # No time-out of the server's covers the moment between a statement and the "sync"
        # that follows it in the same request.
        with suppress(asyncpg.InsufficientPrivilegeError):  # Then only TCP's time-out is left.
            await self._raw.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE usename = session_user AND datname = current_database() "
                "AND application_name = 'batonmq' AND wait_event = 'ClientRead' "
                "AND pid IN (SELECT pid FROM pg_locks "
                "WHERE relation = to_regclass($1) AND mode = 'RowExclusiveLock')",
                table,
            )

    async def durability_warnings(self, tables: Sequence[str]) -> list[str]:
        settings = await self._raw.fetch(
            "SELECT name FROM pg_settings "
            "WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'"
        )
        unlogged = await self._raw.fetch(
            "SELECT relname FROM pg_class WHERE relpersistence <> 'p' "
            "AND oid IN (SELECT to_regclass(name) FROM unnest($1::text[]) AS name)",
            tables,
        )
        warnings = [
            f"{name} is off, so a power cut can lose confirmed messages; turn it on"
            for (name,) in settings
        ] + [
            f"the table {name} is unlogged, so a crash empties it; run ALTER TABLE ... SET LOGGED"
            for (name,) in unlogged
        ]
        if self._relaxed_commits:
            warnings.append("synchronous_commit is off; batonmq turns it on for its own commits")
        return warnings

    def abort(self) -> None:
        self._raw.terminate()


@lru_cache(maxsize=256)
def _as_one_statement(statements: tuple[tuple[str, int], ...]) -> str:
    texts, before = [], 0
    for text, parameters in statements:
        pieces = re.split(r"\$(\d+)", text)
        pieces[1::2] = [f"${int(number) + before}" for number in pieces[1::2]]
        texts.append("".join(pieces))
        before += parameters
    steps = "".join(f", step{n} AS ({text})" for n, text in enumerate(texts[1:]))
    return f"WITH guard AS ({texts[0]} RETURNING 1){steps} SELECT 1 FROM guard"


async def connect(url: DatabaseUrl, endpoint: Endpoint, lease: float) -> _Connection:
    negotiated = url.tls.mode in ("disable", "prefer")
    raw = await asyncpg.connect(
        host=url.socket or endpoint.host,
        port=endpoint.port,
        user=url.user,
        password=url.password,
        database=url.database,
        ssl=url.tls.mode if negotiated else client_context(url.tls),
        server_settings={"application_name": "batonmq"},
        max_cached_statement_lifetime=0,
    )
    milliseconds = str(max(1, int(lease * 500)))
    settings = {
        "default_transaction_isolation": "read committed",
        "idle_in_transaction_session_timeout": milliseconds,
        "lock_timeout": milliseconds,
        "client_min_messages": "warning",
        # So that the server lets go of a broker whose host has vanished.
        "tcp_keepalives_idle": "10",
        "tcp_keepalives_interval": "5",
        "tcp_keepalives_count": "3",
        # Every query goes by a primary key, and a plan made for an empty table is kept.
        "enable_seqscan": "off",
        "jit": "off",
    }
    if url.schema:
        settings["search_path"] = url.schema
    try:
        read_only, commits = await raw.fetchrow(
            "SELECT current_setting('transaction_read_only'), current_setting('synchronous_commit')"
        )
        if read_only == "on":
            raise Unavailable("the server is read-only, perhaps a replica")
        # Set even if it is right, or a reload of the server's settings could turn it off.
        settings["synchronous_commit"] = "on" if commits in _RELAXED_COMMITS else commits
        await raw.execute(
            "SELECT set_config(name, value, false) "
            "FROM unnest($1::text[], $2::text[]) AS wanted (name, value)",
            list(settings),
            list(settings.values()),
        )
    except BaseException:
        raw.terminate()
        raise
    return _Connection(raw, relaxed_commits=commits == "off")


def translate(error: Exception) -> BatonError | None:
    if isinstance(error, asyncpg.PostgresError):
        state, text = error.sqlstate or "", str(error).partition("\n")[0]
        if state == "42P01":
            return MissingTable(text)
        if state.startswith(_PASSING):
            return Unavailable(text)
        remedy = _REMEDIES.get(state) or _REMEDIES.get(state[:2]) or "see the server's log"
        return StoreError(f"{text}; {remedy}")
    if isinstance(error, ConnectionError) and "rejected SSL upgrade" in str(error):
        return StoreError("the server does not offer TLS; check the port, and sslmode")
    if isinstance(error, asyncpg.InterfaceError | asyncpg.InternalClientError):
        return Unavailable(str(error).partition("\n")[0])
    return None
