"""SQLite in memory, behind the seam of `batonmq.journal.sql.driver` and on the virtual clock."""

import sqlite3
from functools import cache, partial

from batonmq.journal.base import Unavailable
from batonmq.journal.sql.driver import MissingTable
from tests.sim.service import Rejection, Service

_DIALECT = {
    "$": "?",
    "GREATEST(": "MAX(",
    "LEAST(": "MIN(",
    "SUBSTRING(data FROM ": "SUBSTR(data, ",
    " FOR CAST(": ", CAST(",
}


@cache
def _in_sqlite(sql):
    for standard, own in _DIALECT.items():
        sql = sql.replace(standard, own)
    return sql


class Database(Service):
    """It is its own `Driver`."""

    WORDS = {
        "blob": "BLOB",
        "int": "INTEGER",
        "table_options": "",
        "now": "now()",
        "guarded": "guarded()",
        "is_held": "is_held(presence)",
        "upsert": "ON CONFLICT (id) DO UPDATE SET",
        "store_plainly": "",
    }

    def __init__(self, world, name):
        super().__init__(world, name)
        self.url = f"postgresql://{name}/batonmq?crash_grace=0.25"
        self._holders = {}  # For each named lock, the server's end of a connection.
        self._guarded = False
        self._sqlite = sqlite3.connect(":memory:", isolation_level=None)
        self._sqlite.create_function("now", 0, lambda: int(self.now * 1000))
        self._sqlite.create_function("guarded", 0, lambda: self._guarded)
        self._sqlite.create_function("is_held", 1, self._is_held)

    def close(self):
        self._sqlite.close()

    async def connect(self, url, endpoint, lease):
        return _Connection(self, await self.dial())

    def translate(self, error):
        return None

    def query(self, sql, values):
        return self._execute(sql, values).fetchall()

    def write(self, guard, then):
        with self._sqlite:
            self._sqlite.execute("BEGIN")
            self._guarded = self._execute(*guard).rowcount > 0
            for statement in then:
                self._execute(*statement)
        return self._guarded

    def hold(self, key, pipe):
        if not self._is_held(key):
            self._holders[key] = pipe
        return self._holders[key] is pipe

    def _is_held(self, key):
        return key in self._holders and not self._holders[key].is_closing()

    def _execute(self, sql, values):
        try:
            return self._sqlite.execute(_in_sqlite(sql), values)
        except sqlite3.IntegrityError as error:
            raise Rejection(Unavailable(str(error))) from None
        except sqlite3.OperationalError as error:
            if "no such table" in str(error):
                raise Rejection(MissingTable(str(error))) from None
            error.add_note(sql)
            raise


class _Connection:
    def __init__(self, database, line):
        self._database, self._line = database, line

    async def query(self, sql, values):
        return await self._line.ask(sql, partial(self._database.query, sql, values))

    async def write(self, guard, then):
        return await self._line.ask(guard[0], partial(self._database.write, guard, then))

    async def hold(self, key):
        return await self._line.ask("hold", partial(self._database.hold, key, self._line.pipe.peer))

    async def end_stalled_writers(self, table):
        """A request arrives whole here, or not at all."""

    async def durability_warnings(self, tables):
        return []

    def abort(self):
        self._line.abort()
