"""Database and etcd URLs, checked without connecting. No error repeats a password."""

import math
import re
from dataclasses import dataclass, field
from typing import Final, Literal, TypeAlias
from urllib.parse import quote, unquote

from batonmq.model.errors import quoted
from batonmq.model.uri import InvalidUri

Engine: TypeAlias = Literal["postgresql", "mysql"]
TlsMode: TypeAlias = Literal["disable", "prefer", "require", "verify-ca", "verify-full"]

DEFAULT_PREFIX: Final = "batonmq_"

_ENGINES: Final[dict[str, Engine]] = {
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
}
_PORTS: Final = {"postgresql": 5432, "mysql": 3306, "etcd": 2379}
_ETCD_SCHEMES: Final = ("etcd", "etcds")
_TLS_MODES: Final[dict[str, TlsMode]] = {
    "disable": "disable",
    "disabled": "disable",
    "allow": "prefer",
    "prefer": "prefer",
    "preferred": "prefer",
    "require": "require",
    "required": "require",
    "trust": "require",
    "verify-ca": "verify-ca",
    "verify-full": "verify-full",
    "verify-identity": "verify-full",
}
# Other drivers' names for our options, in lower case and without "-" or "_".
_SPELLINGS: Final = {
    "username": "user",
    "tableprefix": "prefix",
    "currentschema": "schema",
    "unixsocket": "socket",
    "host": "socket",
    "usessl": "ssl",
    "sslca": "sslrootcert",
    "serversslcert": "sslrootcert",
    "cacert": "sslrootcert",
    "cert": "sslcert",
    "key": "sslkey",
}
_DATABASE_OPTIONS: Final = (
    "user, password, prefix, schema, socket, connect_timeout, crash_grace, "
    "sslmode, sslrootcert, sslcert, sslkey and sslpassword"
)
_HOST: Final = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]+))(?::([0-9]{1,5}))?")
_ENCODE: Final = "Percent-encode any of / ? @ & % in the password."


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class TlsOptions:
    mode: TlsMode
    ca: str | None = None
    cert: str | None = None
    key: str | None = None
    key_password: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class DatabaseUrl:
    engine: Engine
    endpoints: tuple[Endpoint, ...]
    database: str
    user: str | None
    password: str | None = field(repr=False)
    prefix: str
    schema: str | None
    socket: str | None
    tls: TlsOptions
    connect_timeout: float
    crash_grace: float  # How long a lock's holder has to replace a lost connection.
    ignored: tuple[str, ...]  # A JDBC driver's own options.

    def __str__(self) -> str:
        user = f"{self.user}@" if self.user else ""
        prefix = f"?prefix={self.prefix}" if self.prefix != DEFAULT_PREFIX else ""
        hosts = quote(self.socket, safe="") if self.socket else ",".join(map(str, self.endpoints))
        return f"{self.engine}://{user}{hosts}/{self.database}{prefix}"


@dataclass(frozen=True)
class EtcdUrl:
    endpoints: tuple[Endpoint, ...]
    name: str
    user: str | None
    password: str | None = field(repr=False)
    tls: TlsOptions

    def __str__(self) -> str:
        scheme = "etcd" if self.tls.mode == "disable" else "etcds"
        return f"{scheme}://{','.join(map(str, self.endpoints))}/{self.name}"


def is_database_url(text: str) -> bool:
    return text.strip().lower().startswith("jdbc:") or _scheme(text) in _ENGINES


def is_etcd_url(text: str) -> bool:
    return _scheme(text) in _ETCD_SCHEMES


def parse_database_url(text: str) -> DatabaseUrl:
    """Raises `InvalidUri`. The result prints without its password."""
    engine = _ENGINES.get(_scheme(text).removeprefix("jdbc:"))
    if engine is None:
        raise InvalidUri(
            "a database URL must start with postgresql://, mysql:// or mariadb:// "
            "(jdbc: may come first); no other database is supported"
        )
    hosts, database, options = _split(text)
    if not database or "/" in database:
        raise InvalidUri(
            f"the URL names no database; write it as {engine}://user:password@host/name. {_ENCODE}"
        )
    prefix = options.pop("prefix", DEFAULT_PREFIX).lower()
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", prefix):
        raise InvalidUri(
            f"the table prefix {quoted(prefix)} is unusable; start with a letter and use "
            "at most 40 letters, digits and underscores"
        )
    socket = options.pop("socket", None)
    if socket is not None and not socket.startswith("/"):
        raise InvalidUri("the socket (or host) option must be the absolute path of a Unix socket")
    jdbc = _scheme(text).startswith("jdbc:")
    if jdbc and engine == "mysql":
        options.pop("connecttimeout", None)  # Those drivers count it in milliseconds.
    return DatabaseUrl(
        engine=engine,
        endpoints=_endpoints(hosts or ("localhost" if socket else ""), _PORTS[engine]),
        database=database,
        user=options.pop("user", None),
        password=options.pop("password", None),
        prefix=prefix,
        schema=options.pop("schema", None) if engine == "postgresql" else None,
        socket=socket,
        tls=_tls(options, _jdbc_tls_mode(engine, options) or "prefer"),
        connect_timeout=_seconds(options, "connect_timeout", 3),
        crash_grace=_seconds(options, "crash_grace", 0.5),
        ignored=_left_over(options, _DATABASE_OPTIONS, jdbc),
    )


def parse_etcd_url(text: str) -> EtcdUrl:
    """Raises `InvalidUri`. The result prints without its password."""
    if not is_etcd_url(text):
        raise InvalidUri("an etcd URL must start with etcd://, or etcds:// for TLS")
    hosts, name, options = _split(text)
    if not name or len(name) > 200:
        raise InvalidUri(
            "the URL needs a group name of up to 200 characters, "
            f"as in etcd://127.0.0.1:2379/orders. {_ENCODE}"
        )
    url = EtcdUrl(
        endpoints=_endpoints(hosts, _PORTS["etcd"]),
        name=name,
        user=options.pop("user", None),
        password=options.pop("password", None),
        tls=_tls(options, "verify-full" if _scheme(text) == "etcds" else "disable"),
    )
    if url.tls.mode == "prefer":
        raise InvalidUri("etcd cannot negotiate TLS; use etcds:// for TLS and etcd:// without")
    _left_over(options, "user, password, cacert, cert, key, sslpassword and sslmode", False)
    return url


def _scheme(text: str) -> str:
    scheme, found, _ = text.strip().partition("://")
    return scheme.lower() if found else ""


def _split(text: str) -> tuple[str, str, dict[str, str]]:
    """The hosts, the path, and the options with the login among them."""
    address, _, query = text.strip().partition("://")[2].partition("?")
    authority, _, path = address.partition("/")
    if "@" in path:  # The password has a slash, so what looks like a host is part of it.
        raise InvalidUri(f"the URL has an @ after its host. {_ENCODE}")
    login, _, hosts = authority.rpartition("@")
    user, has_password, password = login.partition(":")
    options = {"user": unquote(user)} if user else {}
    if has_password:
        options["password"] = unquote(password)
    for pair in filter(None, query.split("&")):
        name, has_value, value = pair.partition("=")
        if not has_value or not re.fullmatch(r"[A-Za-z][\w.-]*", name):
            raise InvalidUri(f"the URL's options must be written as name=value&... {_ENCODE}")
        name = re.sub("[-_]", "", name.lower())
        options[_SPELLINGS.get(name, name)] = unquote(value)
    path = unquote(path).strip("/")
    if not all(part.isprintable() for part in (path, *options.values())):
        raise InvalidUri("the URL holds a control character; remove it")
    return hosts, path, options


def _endpoints(hosts: str, default_port: int) -> tuple[Endpoint, ...]:
    endpoints = []
    for host in hosts.split(","):
        match = _HOST.fullmatch(host.strip())
        port = int(match[3] or default_port) if match else 0
        if not match or not 0 < port < 65536:
            raise InvalidUri(f"the URL's hosts must be written as host:port,host:port. {_ENCODE}")
        endpoints.append(Endpoint(match[1] or match[2], port))
    return tuple(endpoints)


def _jdbc_tls_mode(engine: Engine, options: dict[str, str]) -> TlsMode | None:
    use, require, verify = (
        _flag(options, name) for name in ("ssl", "requiressl", "verifyservercertificate")
    )
    if use is False:
        return "disable"
    if use and engine == "postgresql":
        return "verify-full"
    if verify:
        return "verify-ca"
    return "require" if use or require else None


def _tls(options: dict[str, str], default: TlsMode) -> TlsOptions:
    ca, cert, key = (options.pop(name, None) for name in ("sslrootcert", "sslcert", "sslkey"))
    if key and not cert:
        raise InvalidUri("the URL gives a TLS key without its certificate; add sslcert")
    asked = options.pop("sslmode", None)
    mode = default if asked is None else _TLS_MODES.get(asked.lower().replace("_", "-"))
    if mode is None:
        raise InvalidUri(
            f"sslmode {quoted(asked)} is unknown; "
            "use disable, prefer, require, verify-ca or verify-full"
        )
    # Whoever names a certificate means it to be used.
    if (ca or cert) and (mode == "prefer" or (mode == "disable" and asked is None)):
        mode = "verify-full"
    if ca and mode == "require":
        mode = "verify-ca"
    return TlsOptions(mode, ca, cert, key, options.pop("sslpassword", None))


def _flag(options: dict[str, str], name: str) -> bool | None:
    value = options.pop(name, None)
    if value is not None and value.lower() not in ("true", "false"):
        raise InvalidUri(f"the URL option {name} must be true or false")
    return None if value is None else value.lower() == "true"


def _seconds(options: dict[str, str], name: str, default: float) -> float:
    try:
        seconds = float(options.pop(name.replace("_", ""), default))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 600:
        raise InvalidUri(f"the URL option {name} must be a number of seconds, above 0 and to 600")
    return seconds


def _left_over(options: dict[str, str], known: str, jdbc: bool) -> tuple[str, ...]:
    for name in options:
        # Dropping a TLS option would quietly weaken the connection.
        if not jdbc or re.search("ssl|tls|keystore|truststore|certificate", name):
            raise InvalidUri(f"the URL option {quoted(name)} is unknown; there are {known}")
    return tuple(options)
