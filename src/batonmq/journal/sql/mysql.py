"""MySQL and MariaDB, through aiomysql."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Final

import aiomysql  # type: ignore[import-untyped]

from batonmq.config.store_urls import DatabaseUrl, Endpoint
from batonmq.journal.base import StoreError, Unavailable
from batonmq.journal.sql.driver import MissingTable, Row, Statement, Value
from batonmq.journal.sql.tls import client_context
from batonmq.model.errors import BatonError

WORDS: Mapping[str, str] = {
    "blob": "MEDIUMBLOB",
    "int": "SIGNED",
    "table_options": "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin",
    "now": "CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)",
    "guarded": "@guarded",
    "is_held": "IS_USED_LOCK(CONCAT('batonmq-', presence)) IS NOT NULL",
    "upsert": "ON DUPLICATE KEY UPDATE",
    "store_plainly": "",
}

MIN_PACKET: Final = 4 << 20

_TLS_CAPABILITY: Final = 1 << 11
_NO_SUCH_TABLE: Final = 1146
# A switchover makes a server a replica under its open connections, and lets administrators go on
# writing there. So every request ends with this question.
_AND_ITS_ROLE: Final = b";SELECT @@read_only"
_AN_HOUR: Final = 3_600_000
_LOGIN: Final = "check the user and password in the URL, and from which hosts the user may connect"
_RIGHTS: Final = (
    "check that the database exists, and grant this user CREATE, SELECT, INSERT, UPDATE and DELETE"
)
# All other errors may pass, and are retried.
_REMEDIES: Final = {
    **dict.fromkeys((1045, 1130, 1698, 1820, 1862, 3118, 4151), _LOGIN),
    **dict.fromkeys((1044, 1142, 1143, 1227), _RIGHTS),
    **dict.fromkeys((1054, 1064, 1286), "use MySQL 8 or MariaDB 10.5 or later, with InnoDB"),
    1049: "create the database, or correct its name in the URL",
    1062: "something else wrote to batonmq's tables; run `batonmq journal verify`",
    1153: "raise max_allowed_packet",
    1665: "set binlog_format to ROW or MIXED",
    2059: "give the user the plugin caching_sha2_password or mysql_native_password",
    3159: "add sslmode=verify-full to the URL",
}


class _Raw(aiomysql.Connection):  # type: ignore[misc]
    tls_required = False

    async def _request_authentication(self) -> None:
        # Left alone, aiomysql logs in without TLS whenever the server does not offer it.
        if not self.server_capabilities & _TLS_CAPABILITY:
            if self.tls_required:
                raise StoreError(
                    "the server does not offer TLS; turn it on there, or change sslmode"
                )
            self.client_flag &= ~_TLS_CAPABILITY
        await super()._request_authentication()

    async def fetch(self, sql: bytes) -> Sequence[Row]:
        # A cursor would spend a round trip on each of the server's notes, and print them.
        await self.query(sql + _AND_ITS_ROLE)
        rows = self._result.rows or ()
        await self.check_role()
        return rows

    async def check_role(self) -> None:
        await self.next_result()
        if self._result.rows[0][0] not in (0, "OFF"):
            raise Unavailable("the server is read-only, perhaps a replica")

    def abort(self) -> None:
        if self._writer is not None:
            self._writer.transport.abort()  # `close` would go on sending what is buffered.
        self.close()


class _Connection:
    def __init__(self, raw: _Raw) -> None:
        self._raw = raw

    async def query(self, sql: str, values: Sequence[Value]) -> Sequence[Row]:
        return await self._raw.fetch(b"".join(_render(sql, values)))

    async def write(self, guard: Statement, then: Sequence[Statement]) -> bool:
        if then:
            script = [b"START TRANSACTION;", *_render(*guard), b";SET @guarded = ROW_COUNT() > 0;"]
            for statement in then:
                script += [*_render(*statement), b";"]
            await self._raw.query(b"".join([*script, b"COMMIT", _AND_ITS_ROLE]))
            changed = await self._raw.next_result()
            for _ in range(len(then) + 2):  # The last of these replies is the commit's.
                await self._raw.next_result()
        else:
            changed = await self._raw.query(b"".join([*_render(*guard), _AND_ITS_ROLE]))
        await self._raw.check_role()
        return bool(changed)

    async def hold(self, key: int) -> bool:
        [(taken,)] = await self.query(
            "SELECT IF(IS_USED_LOCK($1) = CONNECTION_ID(), 1, GET_LOCK($1, 0))", [f"batonmq-{key}"]
        )
        return bool(taken)

    async def end_stalled_writers(self, table: str) -> None:
        """There are none: the server starts on a request only when all of it has arrived."""

    async def durability_warnings(self, tables: Sequence[str]) -> list[str]:
        engines = await self.query(
            "SELECT table_name, engine FROM information_schema.tables "
            "WHERE table_schema = DATABASE() AND engine <> 'InnoDB'",
            (),
        )
        for table, engine in engines:
            if table in tables:
                raise StoreError(
                    f"the table {table} uses {engine}, which has no transactions; "
                    f"run ALTER TABLE {table} ENGINE=InnoDB"
                )
        [(flush, doublewrite, binlog, sync_binlog)] = await self.query(
            "SELECT @@innodb_flush_log_at_trx_commit, @@innodb_doublewrite, "
            "@@log_bin, @@sync_binlog",
            (),
        )
        risks = {
            f"innodb_flush_log_at_trx_commit is {flush}": flush in (0, 2),
            "innodb_doublewrite is off": doublewrite in (0, "OFF", "DETECT_ONLY"),
            f"sync_binlog is {sync_binlog}": binlog and sync_binlog != 1,
        }
        return [
            f"{setting}, so a crash or a power cut can lose confirmed messages; set it to 1"
            for setting, risky in risks.items()
            if risky
        ] + await self._replication_warnings()

    async def _replication_warnings(self) -> list[str]:
        found = await self.query("SHOW GLOBAL VARIABLES LIKE 'rpl_semi_sync_%'", ())
        settings = {row[0]: row[1] for row in found}
        return [
            f"{name}_timeout is {wait} ms, after which commits wait for no replica and a failover "
            "can lose confirmed messages; raise it to an hour or more"
            for name in ("rpl_semi_sync_master", "rpl_semi_sync_source")
            if settings.get(f"{name}_enabled") == "ON"
            if (wait := int(settings[f"{name}_timeout"])) < _AN_HOUR
        ]

    def abort(self) -> None:
        self._raw.abort()


@lru_cache(maxsize=256)
def _template(sql: str) -> list[bytes]:
    return re.split(rb"\$(\d+)", sql.encode())


def _render(sql: str, values: Sequence[Value]) -> list[bytes]:
    pieces = _template(sql).copy()
    pieces[1::2] = [_literal(values[int(number) - 1]) for number in pieces[1::2]]
    return pieces


def _literal(value: Value) -> bytes:
    """The protocol has no parameters. This relies on the character set and mode set below."""
    if value is None:
        return b"NULL"
    if isinstance(value, int):
        return b"%d" % value
    kind, data = (b"", value.encode()) if isinstance(value, str) else (b"_binary", value)
    return b"%b'%b'" % (kind, data.replace(b"\\", b"\\\\").replace(b"'", b"\\'"))


async def connect(url: DatabaseUrl, endpoint: Endpoint, lease: float) -> _Connection:
    with_tls = url.tls.mode != "disable" and url.socket is None
    raw = _Raw(
        host=endpoint.host,
        port=endpoint.port,
        unix_socket=url.socket,
        user=url.user,
        password=(url.password or "").encode().decode("latin-1"),  # aiomysql encodes it so.
        db=url.database,
        charset="utf8mb4",
        autocommit=True,
        ssl=client_context(url.tls) if with_tls else None,
        program_name="batonmq",
    )
    raw.tls_required = with_tls and url.tls.mode != "prefer"
    connection = _Connection(raw)
    seconds = math.ceil(lease / 2)
    try:
        await raw._connect()
        await raw.query(
            "SET NAMES utf8mb4, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', "
            "time_zone = '+00:00', completion_type = 0, sql_safe_updates = 0, "
            f"innodb_lock_wait_timeout = {seconds}"
            + (f", idle_transaction_timeout = {seconds}" if "MariaDB" in raw.server_version else "")
        )
        await raw.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        [(packet,)] = await connection.query("SELECT @@max_allowed_packet", ())
        if packet < MIN_PACKET:
            raise StoreError(f"max_allowed_packet is {packet}; raise it to {MIN_PACKET} or more")
    except BaseException as error:
        raw.abort()
        if isinstance(error, aiomysql.OperationalError) and isinstance(error.__cause__, OSError):
            raise error.__cause__ from None  # It says why, and the driver's error does not.
        raise
    return connection


def translate(error: Exception) -> BatonError | None:
    if not isinstance(error, aiomysql.MySQLError):
        return None
    code, text = error.args if len(error.args) == 2 else (0, str(error))
    text = str(text).partition("\n")[0][:200]
    if code == _NO_SUCH_TABLE:
        return MissingTable(text)
    return StoreError(f"{text}; {_REMEDIES[code]}") if code in _REMEDIES else Unavailable(text)
