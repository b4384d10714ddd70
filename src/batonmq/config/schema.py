"""The typed configuration. Every file format is read into these classes."""

from typing import Final, Literal

from msgspec import Struct, field

from batonmq.config.units import GB, MB, Duration, Size
from batonmq.model.uri import HIDDEN, hide_secrets

ADMINS: Final = "admins"  # The group that may use the admin port.
SECRET_KEYS: Final = frozenset(
    {"password", "password_hash", "key_password", "ca_password", "secret"}
)
BRIDGES: Final = "bridges"  # The group whose members may open one.


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def __repr__(self) -> str:
        pairs = (f"{key}={self.public(key)!r}" for key in self.__struct_fields__)
        return f"{type(self).__name__}({', '.join(pairs)})"

    def public(self, key: str) -> object:
        """A setting as it may be shown."""
        value = getattr(self, key)
        if not isinstance(value, str):
            return value
        return HIDDEN if key in SECRET_KEYS else hide_secrets(value)


class Store(Section, frozen=True):
    url: str = "data"  # Once loaded, a directory is an absolute path.
    limit: Size = Size(100 * GB)
    archive: str | None = None
    full_wait: Duration = Duration(60)  # How long a send waits for room before it is refused.
    duplicate_window: int = 250_000  # How many `_AMQ_DUPL_ID` values are remembered.


class Ha(Section, frozen=True):
    lock: str | None = None
    lease: Duration = Duration(3)
    renew_every: Duration | None = None
    preferred: bool = False
    allow_failback: bool = True
    failover_on_shutdown: bool = True

    @property
    def renewal_period(self) -> float:
        return self.renew_every or self.lease / 6


class Replication(Section, frozen=True):
    secret: str
    listen: str | None = None  # One broker of a pair may go without, and then does all the calling.
    peers: tuple[str, ...] = ()  # Empty on the other: its peer is whoever calls with the secret.
    on_peer_loss: Literal["takeover", "continue"] | None = None  # Exactly when there is no ha.lock.
    min_copies: int = 1
    wait_for_standby: bool = False
    tls: bool = False  # With the files of `[tls]`.


class User(Section, frozen=True):
    name: str
    password: str | None = None
    password_hash: str | None = None
    groups: tuple[str, ...] = ()


class Acl(Section, frozen=True):
    destination: str
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    admin: tuple[str, ...] = ()
    exclusive: bool = False  # Wider rules grant nothing on what this one covers.


class Policy(Section, frozen=True):
    """Each key is taken from the most specific matching policy that sets it."""

    destination: str
    max_deliveries: int | None = None  # 0 is no limit.
    redelivery_delay: Duration | None = None
    redelivery_multiplier: float | None = None
    max_redelivery_delay: Duration | None = None
    dead_letter: str | None = None  # A queue; `{name}` is the source's name; "" discards.
    dead_letter_expired: bool | None = None
    dead_letter_non_persistent: bool | None = None
    expiry_queue: str | None = None  # For expired messages, in place of `dead_letter`.
    max_size: Size | None = None  # 0 is no limit.
    max_messages: int | None = None  # 0 is no limit.
    when_full: Literal["wait", "refuse"] | None = None
    max_pending: int | None = None  # For each non-durable topic subscriber; 0 is no limit.
    slow_consumer: Literal["drop_oldest", "disconnect"] | None = None


class VirtualTopic(Section, frozen=True):
    topic: str = "VirtualTopic.>"
    prefix: str = "Consumer.*."


class Forward(Section, frozen=True):
    destination: str
    to: tuple[str, ...]  # Queues. What they get is not forwarded again.
    keep: bool = False  # The destination gets the message too.


class Network(Section, frozen=True):
    """Bridges to other groups. Destinations are patterns, as in `queue://orders.>`."""

    uri: str
    name: str | None = None
    duplex: bool = False
    ttl: int = 32  # How many bridges away demand is still served.
    user: str | None = None
    password: str | None = None
    include: tuple[str, ...] = ()  # If any are given, nothing else crosses.
    exclude: tuple[str, ...] = ()
    always: tuple[str, ...] = ()  # Forwarded whether or not anyone there wants them.


class Tls(Section, frozen=True):
    """PEM or PKCS12 files. Once loaded, their paths are absolute."""

    cert: str | None = None
    key: str | None = None  # Left out when `cert` holds the key too.
    key_password: str | None = None
    ca: str | None = None  # Vouches for client certificates.
    ca_password: str | None = None
    admin: bool = False  # The admin port speaks HTTPS.


class Config(Section, frozen=True):
    name: str = "batonmq"
    listen: tuple[str, ...] = ("tcp://127.0.0.1:61616", "stomp://127.0.0.1:61613")
    admin: str = "127.0.0.1:8161"  # Once loaded, always host:port.
    admin_hosts: tuple[str, ...] = ()  # Further names that its Host header may give.
    allow_anonymous: bool | None = None  # Once loaded, never None.
    memory_limit: Size = Size(128 * MB)  # Non-persistent messages beyond it go to the store.
    store: Store = field(default_factory=Store)
    ha: Ha = field(default_factory=Ha)
    replication: Replication | None = None
    tls: Tls = field(default_factory=Tls)
    network: tuple[Network, ...] = ()
    users: tuple[User, ...] = ()
    acl: tuple[Acl, ...] = ()
    policy: tuple[Policy, ...] = ()
    destinations: tuple[str, ...] = ()  # They exist from the start.
    forward: tuple[Forward, ...] = ()
    virtual_topics: tuple[VirtualTopic, ...] = (VirtualTopic(),)
