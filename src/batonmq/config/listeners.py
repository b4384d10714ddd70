"""What a `listen` URI asks for."""

from dataclasses import dataclass
from typing import Final

from batonmq.config.errors import ConfigError
from batonmq.config.networks import MULTICAST_OPTIONS, Multicast, parse_multicast
from batonmq.config.units import KB, MB, parse_size
from batonmq.model.errors import quoted
from batonmq.model.suggest import suggest
from batonmq.model.uri import InvalidUri, Uri, parse_count, parse_flag, parse_uri

_PROTOCOLS: Final = (
    dict.fromkeys(("tcp", "nio", "ssl", "nio+ssl", "ws", "wss"), "auto")
    | {
        protocol + ending: protocol
        for protocol in ("auto", "stomp", "mqtt", "amqp")
        for ending in ("", "+nio", "+ssl", "+nio+ssl")
    }
    | {"tcp+nio": "auto", "tcp+ssl": "auto", "tcp+nio+ssl": "auto"}
)
_OPTIONS: Final = (
    "maximumConnections",
    "wireFormat.maxFrameSize",
    "wireFormat.maxInactivityDuration",
    "needClientAuth",
    "wantClientAuth",
    "discoveryUri",
)
_ALIASES: Final = dict.fromkeys(
    ("wireformat.idletimeout", "amqpidletimeout"), "wireFormat.maxInactivityDuration"
)
# ActiveMQ's tuning of Java sockets, threads and codecs. Leaving one out changes no promise.
_HARMLESS: Final = frozenset(
    """allowLinkStealing backlog closeAsync connectAttemptTimeout connectionTimeout daemon
    defaultHeartBeat defaultKeepAlive diffServ discoveryEnabled dynamicManagement
    enableStatusMonitor hbGracePeriodMultiplier ioBufferSize jmxPort keepAlive
    keepAliveResponseRequired logWriterName minmumWireFormatVersion protocolDetectionTimeOut
    reuseAddress soLinger soTimeout soWriteTimeout socketBufferSize stackSize startLogging
    tcpNoDelay threadName trace typeOfService useInactivityMonitor useKeepAlive useLocalHost
    useQueueForAccept wireFormat.cacheEnabled wireFormat.cacheSize
    wireFormat.maxAmqpFrameSize wireFormat.maxFrameSizeEnabled
    wireFormat.maxInactivityDurationInitalDelay wireFormat.prefixPacketSize
    wireFormat.sizePrefixDisabled wireFormat.stackTraceEnabled wireFormat.tcpNoDelayEnabled
    wireFormat.tightEncodingEnabled amqpCredits amqpDuplicateDetection amqpLowCredits
    amqpMinLargeMessageSize batchDelay directDeliver tcpReceiveBufferSize tcpSendBufferSize
    useEpoll useKQueue transformer producerCredit prefetch
    wireFormat.allowNonSaslConnections""".lower().split()
)
MIN_FRAME_SIZE: Final = 1 * KB


@dataclass(frozen=True)
class Listener:
    uri: Uri
    protocol: str  # "stomp", "mqtt", "amqp", or "auto" to tell by the first bytes.
    max_connections: int = 10_000
    max_frame_size: int = 100 * MB
    max_inactivity_ms: int = 30_000  # For OpenWire and AMQP; 0 expects no keep-alives.
    tls: bool = False
    websocket: bool = False
    need_client_auth: bool = False
    want_client_auth: bool = False
    discovery: Multicast | None = None  # Where a master announces it.
    ignored: tuple[str, ...] = ()  # Options that were given and have no effect here.


def parse_listener(text: str) -> Listener:
    uri = parse_uri(text)
    if uri.scheme not in _PROTOCOLS:
        raise InvalidUri(f"unknown scheme {quoted(uri.scheme)}; {suggest(uri.scheme, _PROTOCOLS)}")
    options, ignored = _sort_options(uri)
    need, want = (
        parse_flag(name, options.get(name, "false"))
        for name in ("needClientAuth", "wantClientAuth")
    )
    tls = uri.scheme.endswith(("ssl", "wss"))
    if (need or want) and not tls:
        raise InvalidUri(
            f"{uri.scheme}:// has no TLS, so it cannot ask for client certificates; "
            "use ssl://, wss:// or a scheme that ends in +ssl"
        )

    def count(name: str, default: int, least: int) -> int:
        return parse_count(name, options.get(name, str(default)), least)

    return Listener(
        uri,
        _PROTOCOLS[uri.scheme],
        max_connections=count("maximumConnections", Listener.max_connections, 1),
        max_inactivity_ms=count("wireFormat.maxInactivityDuration", Listener.max_inactivity_ms, 0),
        max_frame_size=_frame_size(options.get("wireFormat.maxFrameSize", Listener.max_frame_size)),
        tls=tls,
        websocket=uri.scheme in ("ws", "wss"),
        need_client_auth=need,
        want_client_auth=want,
        discovery=_discovery(uri, options),
        ignored=ignored,
    )


def _sort_options(uri: Uri) -> tuple[dict[str, str], tuple[str, ...]]:
    spellings = {name.lower(): name for name in _OPTIONS} | _ALIASES
    if "discoveryuri" in uri.options:  # Its own options may follow it unescaped.
        spellings |= {name.lower(): name for name in MULTICAST_OPTIONS}
    options, ignored = {}, []
    for given, value in uri.options.items():
        name = given.removeprefix("transport.")
        if name in spellings:
            options[spellings[name]] = value
        elif name in _HARMLESS:
            ignored.append(given)
        else:
            raise InvalidUri(f"unknown option {quoted(given)}; {suggest(name, _OPTIONS)}")
    return options, tuple(ignored)


def _discovery(uri: Uri, options: dict[str, str]) -> Multicast | None:
    if "discoveryUri" not in options:
        return None
    if _PROTOCOLS[uri.scheme] != "auto" or uri.scheme in ("ws", "wss"):
        raise InvalidUri("bridges cannot use this listener; put discoveryUri on tcp:// or ssl://")
    own = {name.lower(): options[name] for name in MULTICAST_OPTIONS if name in options}
    return parse_multicast(options["discoveryUri"], own)


def _frame_size(value: object) -> int:
    try:
        size = parse_size(value)
    except ConfigError as error:
        raise InvalidUri(f"wireFormat.maxFrameSize: {error}") from None
    if size < MIN_FRAME_SIZE:
        raise InvalidUri(
            f"wireFormat.maxFrameSize is {size} bytes, too few to log in with; "
            f"set it to {MIN_FRAME_SIZE} or more"
        )
    return size
