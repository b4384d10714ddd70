"""Real PostgreSQL and MariaDB servers on loopback.

database = shared_database("postgresql")   # Or "mysql". Started once for each test process.
url = database.new_url()                    # An empty store: a table prefix of its own.
database.through(proxy, url); database.sql("SELECT 1"); database.stop(); database.start()
"""

import atexit
import contextlib
import itertools
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import quote

from tests.support.brokers import HOST
from tests.support.servers import Server, program

ENGINES = ("postgresql", "mysql")
PASSWORD = "s3cret/@pass"


class Database(Server):
    scheme = ""

    def __init__(self):
        super().__init__()
        self._stores = itertools.count(1)
        self.initialise()
        self.start()
        self.sql("CREATE DATABASE broker", database=None)
        self.add_user("broker")
        self.grant_all("broker")

    def new_url(self, user="broker", password=PASSWORD, database="broker"):
        return (
            f"{self.scheme}://{user}:{quote(password, safe='')}@{HOST}:{self.port}/{database}"
            f"?prefix=s{next(self._stores)}_"
        )

    def through(self, proxy, url):
        """The same store behind a proxy, in clear text so that the proxy can read requests."""
        return url.replace(f":{self.port}/", f":{proxy.port}/") + "&sslmode=disable"

    def start(self, **settings):
        self.launch(*self.server_command(settings))
        self.wait_until_up(lambda: self._ask("SELECT 1", None).returncode == 0)

    def crash(self):
        self.stop(self.crash_signal)

    @contextlib.contextmanager
    def restarted_with(self, **settings):
        self.stop()
        try:
            self.start(**settings)
            yield
        finally:
            self.stop()
            self.start()

    def back_up(self):
        self.stop()
        shutil.rmtree(self.directory / "backup", ignore_errors=True)
        self.run("cp", "-a", self.data, "backup")
        self.start()

    def restore(self):
        self.stop()
        shutil.rmtree(self.data)
        (self.directory / "backup").rename(self.data)
        self.start()

    def sql(self, statement, database="broker"):
        """Run SQL as the administrator, and return its rows as text."""
        done = self._ask(statement, database)
        assert done.returncode == 0, done.stderr
        return [line.split("\t") for line in done.stdout.splitlines()]

    def _ask(self, statement, database):
        command = self.client_command(database)
        return subprocess.run(command, input=statement, capture_output=True, text=True, timeout=60)


class PostgreSQL(Database):
    scheme = "postgresql"
    stop_signal = signal.SIGINT
    crash_signal = signal.SIGQUIT  # Also ends its children, with no checkpoint.

    @staticmethod
    def _program(name):
        return program(name, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))

    def initialise(self):
        self.run(
            *(self._program("initdb"), "-D", self.data, "-U", "admin", "--no-sync", "--locale=C"),
            *("--encoding=UTF8", "--auth-local=trust", "--auth-host=scram-sha-256"),
        )

    def server_command(self, settings):
        return [
            *(self._program("postgres"), "-D", self.data, "-h", HOST, "-p", self.port),
            *("-k", self.directory, *(f"--{name}={value}" for name, value in settings.items())),
        ]

    def client_command(self, database):
        return [
            *(self._program("psql"), "-XAtq", "-F", "\t", "-v", "ON_ERROR_STOP=1", "-U", "admin"),
            *("-h", self.directory, "-p", str(self.port), database or "postgres"),
        ]

    def add_user(self, name):
        self.sql(f"DROP ROLE IF EXISTS {name}; CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")

    def grant_all(self, name):
        self.sql(f"GRANT ALL ON SCHEMA public TO {name}")

    def grant_reading(self, name):
        self.sql(f"GRANT pg_read_all_data TO {name}")

    def tls_settings(self):
        cert, key = self.certificate()
        return {"ssl": "on", "ssl_cert_file": cert, "ssl_key_file": key}


class MariaDB(Database):
    scheme = "mysql"
    crash_signal = signal.SIGKILL

    def __init__(self):
        super().__init__()
        self.sql("DROP USER IF EXISTS root@'127.0.0.1', root@'::1'")  # They have no password.

    def _options(self):
        return [
            *("--no-defaults", f"--datadir={self.data}", "--innodb-log-file-size=32M"),
            *("--skip-name-resolve", f"--tmpdir={self.directory}"),
        ]

    def initialise(self):
        self.run(
            *(program("mariadb-install-db"), *self._options()),
            *("--auth-root-authentication-method=normal", "--skip-test-db"),
        )

    def server_command(self, settings):
        return [
            *(program("mariadbd"), *self._options(), f"--bind-address={HOST}"),
            *(f"--port={self.port}", f"--socket={self.directory}/socket"),
            *(f"--{name}={value}" for name, value in settings.items()),
        ]

    def client_command(self, database):
        return [
            *(program("mariadb"), "--no-defaults", "-NB", "-u", "root"),
            *(f"--socket={self.directory}/socket", *filter(None, [database])),
        ]

    def add_user(self, name):
        self.sql(f"DROP USER IF EXISTS {name}; CREATE USER {name} IDENTIFIED BY '{PASSWORD}'")

    def grant_all(self, name):
        self.sql(f"GRANT CREATE, SELECT, INSERT, UPDATE, DELETE ON broker.* TO {name}")

    def grant_reading(self, name):
        self.sql(f"GRANT SELECT ON broker.* TO {name}")

    def tls_settings(self):
        cert, key = self.certificate()
        return {"ssl_cert": cert, "ssl_key": key}


_shared = {}


def shared_database(engine):
    """Tests of one process run in turn, so each may stop or restart it."""

    if engine not in _shared:
        _shared[engine] = {"postgresql": PostgreSQL, "mysql": MariaDB}[engine]()
        atexit.register(_shared[engine].close)
    if not _shared[engine].running:
        _shared[engine].start()
    return _shared[engine]


def prefix_of(url):
    return url.partition("prefix=")[2].partition("&")[0]
