import json

import pytest
from click.testing import CliRunner

from batonmq.cli.main import main
from batonmq.config.errors import ConfigError
from batonmq.config.listeners import parse_listener
from batonmq.config.load import load_config, read_config
from batonmq.config.units import (
    GB,
    KB,
    MB,
    format_duration,
    format_size,
    parse_duration,
    parse_size,
)

SAMPLE = """\
name = "zürich"
[store]
url = "data"
limit = "1 gb"
[ha]
lease = "5s"
"""
USER = '[[users]]\nname = "app"\npassword = "hunter2"\n'


@pytest.fixture
def write(tmp_path):
    def write_file(content):
        path = tmp_path / "broker.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_no_file_means_loopback_and_a_store_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config(None)
    assert config.store.url == str(tmp_path / "data")
    assert config.allow_anonymous is True
    assert all(parse_listener(text).uri.is_loopback for text in config.listen)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_files_read_alike_however_they_were_saved(write, tmp_path, encoding, line_end):
    config = load_config(write(SAMPLE.replace("\n", line_end).encode(encoding)))
    assert (config.name, config.store.limit, config.ha.lease) == ("zürich", GB, 5)
    assert config.store.url == str(tmp_path / "data")


@pytest.mark.parametrize(
    ("text", "size"),
    [("1 gb", GB), ("100GB", 100 * GB), ("1.5 MiB", 1536 * KB), ("64k", 64 * KB), (1025, 1025)],
)
def test_sizes(text, size):
    assert parse_size(text) == size == parse_size(format_size(size))


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(5000, 5), ("5000", 5), ("5s", 5), ("250 ms", 0.25), ("1.5 Minutes", 90), ("2h", 7200)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds == parse_duration(format_duration(seconds))


@pytest.mark.parametrize("parse", [parse_size, parse_duration])
@pytest.mark.parametrize("text", ["", "-1", "1,5", "1 parsec", "nan", True, "9" * 24, "1e3"])
def test_amounts_that_could_be_misread_are_refused(parse, text):
    with pytest.raises(ConfigError, match="write it as"):
        parse(text)


def test_placeholders_are_filled_after_parsing_and_stay_text(write, monkeypatch):
    tricky = 'a"\n[store]\\${OTHER}'
    monkeypatch.setenv("PASSWORD", tricky)
    monkeypatch.setenv("NAME", "from the environment")
    path = write(
        'name = "${NAME} $${x} ${UNSET_HERE:-default}"\n'
        'ha = { preferred = "${ha.first}" }\nstore = { duplicate_window = "${N}" }\n'
        + USER.replace("hunter2", "${PASSWORD}")
    )
    config = load_config(path, {"NAME": "007", "ha.first": "TRUE", "N": "12"})
    assert config.name == "007 ${x} default"
    assert config.users[0].password == tricky
    assert (config.ha.preferred, config.store.duplicate_window) == (True, 12)


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ('listen = ["tcp://localhost:1", "stomp://[::1]:2"]', True),
        ('listen = ["tcp://127.0.0.1:1", "stomp://0.0.0.0:2"]', False),
        ('listen = "tcp://broker.example:1"', False),
        (USER, False),
        ("allow_anonymous = true\n" + USER, True),
    ],
)
def test_anonymous_clients_are_allowed_by_default_only_when_it_is_safe(write, text, allowed):
    assert load_config(write(text)).allow_anonymous is allowed


def test_a_broker_that_nobody_could_log_in_to_draws_a_warning(write):
    config, findings = read_config(write('listen = "tcp://0.0.0.0:61616"'))
    assert config is not None
    assert "no client can log in" in findings.warnings[0]


MISTAKES = [
    ('[store]\nlimt = "1GB"', "store: unknown key 'limt'; did you mean limit?"),
    ("[ha]\nallowFailback = true", "did you mean allow_failback?"),
    ('[store]\nadmin = "127.0.0.1:1"', "above the first [section]"),
    ('lease = "3s"', "move it under [ha]"),
    ('store = "data"', "store: must be a section"),
    ("name = 7", "name: must be text"),
    ('name = ""', "name: must be 1 to"),
    ('name = "${NO_SUCH_VARIABLE}"', "pass -D NO_SUCH_VARIABLE=VALUE"),
    ('name = "${OPEN"', "placeholder is malformed"),
    ("[ha]\nlease = 3s", "in quotes"),
    ("name = “a”", "curly quotes"),
    ('```toml\nname = "a"\n```', "remove the lines of backticks"),
    ("[ha]\npreferred = True", "lower case"),
    ('[store]\nurl = "C:\\data"', "single quotes"),
    ("[ha]\n[ha]", "once"),
    ('name = "caf\xe9"'.encode("latin-1"), "line 1 is not UTF-8"),
    ("a = " + "[" * 5000, "too deeply nested"),
    ("[ha]\nlease = 3", "ha.lease: 3ms is outside"),
    ('[ha]\nlease = "1s"\nrenew_every = "2s"', "set ha.lease to 4s or more"),
    ('[ha]\npreferred = "perhaps"', "write true or false"),
    ('[ha]\nlock = "zookeeper://127.0.0.1:1"', "ha.lock: 'zookeeper://127.0.0.1:1' is no kind"),
    ('[store]\nurl = "s3://bucket"', "store.url: 's3://bucket' is no kind of store"),
    ('[store]\nurl = "postgresql://127.0.0.1"', "store.url: the URL names no database"),
    ('[store]\narchive = "./data"', "store.archive: must be a directory of its own"),
    ("[store]\nlimit = 100", "give a unit"),
    ("[store]\nduplicate_window = 0", "store.duplicate_window: must be 1 or more"),
    ("listen = []", "listen: is empty"),
    ('listen = ["61616"]', "listen[0]: '61616' is not an address"),
    ('listen = ["tcp://127.0.0.1:99999"]', "is not an address"),
    ('listen = ["stmop://127.0.0.1:1"]', "did you mean stomp?"),
    ('listen = ["tcp://127.0.0.1:1?maxConnections=5"]', "did you mean maximumConnections?"),
    ('listen = ["tcp://127.0.0.1:1?maximumConnections=0"]', "1 or more"),
    ('listen = ["tcp://127.0.0.1:1?needClientAuth=true"]', "has no TLS"),
    ('listen = ["tcp://0.0.0.0:8161"]', "admin: port 8161 is also used by listen[0]"),
    ('listen = ["ssl://127.0.0.1:1"]', "tls.cert: missing"),
    ('[tls]\ncert = "absent.pem"', "tls.cert: cannot read"),
    ('admin = "0.0.0.0:8161"', "add [[users]]"),
    ('[[users]]\npassword = "x"', "users[0].name: missing"),
    ('[[users]]\nname = "a"', "password or password_hash"),
    ('[[users]]\nname = "a"\npassword_hash = "x"', "not an Argon2 hash"),
    (USER + USER, "users[1].name: 'app' is listed twice"),
    ('[[acl]]\ndestination = "queue://"', "acl[0].destination: a destination has an empty name"),
    ('[[acl]]\ndestination = "/queue/a"', "must begin with queue://"),
    ('[[acl]]\ndestination = "orders*"', "misplaces a wildcard"),
    ('[[policy]]\ndestination = ">"\nwhen_full = "refuze"', "did you mean refuse?"),
    ('[[policy]]\ndestination = ">"\nmax_deliveries = -1', "0 means no limit"),
    ('[[policy]]\ndestination = ">"\nmax_deliveries = true', "write a whole number"),
    ('[[policy]]\ndestination = ">"\nredelivery_multiplier = nan', "1 or more"),
    ('[[policy]]\ndestination = ">"\ndead_letter = "topic://x"', "is not one queue"),
]


@pytest.mark.parametrize(("text", "expected"), MISTAKES, ids=[row[1] for row in MISTAKES])
def test_a_mistake_names_the_file_the_key_and_the_remedy(write, text, expected):
    path = write(text)
    with pytest.raises(ConfigError) as caught:
        load_config(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert expected in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("scheme", "protocol", "tls", "websocket"),
    [
        ("NIO", "auto", False, False),
        ("auto+nio+ssl", "auto", True, False),
        ("stomp+nio", "stomp", False, False),
        ("mqtt+ssl", "mqtt", True, False),
        ("amqp", "amqp", False, False),
        ("ws", "auto", False, True),
        ("wss", "auto", True, True),
    ],
)
def test_listener_schemes(scheme, protocol, tls, websocket):
    listener = parse_listener(f"{scheme}://127.0.0.1:1")
    assert (listener.protocol, listener.tls, listener.websocket) == (protocol, tls, websocket)


def test_listener_options_as_activemq_writes_them():
    listener = parse_listener(
        "ssl://127.0.0.1:1?MAXIMUMconnections=5&amp;wireformat.maxFrameSize=1048576"
        "&transport.needClientAuth=true&transport.tcpNoDelay=true&amqpIdleTimeout=0"
    )
    assert (listener.max_connections, listener.max_frame_size) == (5, MB)
    assert (listener.need_client_auth, listener.max_inactivity_ms) == (True, 0)
    assert listener.ignored == ("transport.tcpnodelay",)


@pytest.mark.parametrize(
    "text",
    [
        USER,
        USER.replace('"hunter2"', "hunter2"),
        USER.replace('"hunter2"', '["hunter2"]'),
        USER.replace("password", "password_hash"),
        '[store]\nurl = "postgresql://app:hunter2@127.0.0.1/mq"',
        '[store]\nurl = "jdbc:mysql://127.0.0.1/mq?user=a&password=hunter2"',
        '[store]\nurl = "oracle://app:a/b@hunter2@127.0.0.1/mq"',
        '[ha]\nlock = "etcd://app:hunter2@127.0.0.1:2379/mq"',
        'listen = "tcp://app:hunter2@127.0.0.1:1"',
        '[tls]\nkey_password = "hunter2"',
    ],
)
def test_secrets_are_never_shown(write, text):
    path = write(text)
    shown = cli("check", path).output + cli("check", path, "--json").output
    assert str(path) in shown
    assert "hunter2" not in shown + repr(read_config(path))


def test_check_prints_the_shape_of_the_toml_and_what_it_ignored(write):
    path = write('listen = "tcp://127.0.0.1:${port}?daemon=true"\n' + SAMPLE)
    result = cli("check", path, "--json", "-Dport=5")
    report = json.loads(result.output)
    assert (result.exit_code, report["errors"]) == (0, [])
    assert report["config"]["listen"] == ["tcp://127.0.0.1:5?daemon=true"]
    assert (report["config"]["store"]["limit"], report["config"]["ha"]["lease"]) == ("1GB", "5s")
    assert "daemon" in report["ignored"][0]
    assert list(path.parent.iterdir()) == [path]


def test_check_lists_every_mistake(write):
    result = cli("check", write('nme = "a"\n[ha]\nlease = "soon"\npreferred = 7'), "--json")
    assert (result.exit_code, len(json.loads(result.output)["errors"])) == (1, 3)


def test_a_misspelt_command_gets_a_suggestion():
    result = cli("stauts")
    assert result.exit_code == 2
    assert "did you mean status?" in result.output


def test_create_writes_what_run_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = 'b "${2}" \\'
    options = ["--user", "ops", "--password", "hunter2", "--shared-store", "shared"]
    assert cli("create", "b", "--name", name, "--port-offset", 100, *options).exit_code == 0
    config = load_config("b")
    assert (config.name, config.admin) == (name, "127.0.0.1:8261")
    assert config.listen[0] == "tcp://127.0.0.1:61716"
    assert config.store.url == str(tmp_path / "shared")
    assert (config.users[0].groups, config.allow_anonymous) == (("admins",), False)
    assert config.users[0].password_hash.startswith("$argon2id$")
    assert "hunter2" not in (tmp_path / "b" / "batonmq.toml").read_text()


def test_create_never_replaces_an_instance(tmp_path):
    cli("create", tmp_path, "--name", "first")
    result = cli("create", tmp_path, "--name", "second")
    assert (result.exit_code, load_config(tmp_path).name) == (1, "first")
    assert "exists" in result.output


@pytest.mark.parametrize(
    "options", [["--user", "a"], ["--password", "x"], ["--require-login"], ["--name", ""]]
)
def test_create_writes_nothing_that_could_not_be_used(tmp_path, options):
    assert cli("create", tmp_path / "a", *options).exit_code == 1
    assert not (tmp_path / "a").exists()


def test_an_empty_file_draws_a_warning_since_it_may_have_been_cut_short(write):
    config, findings = read_config(write("# Only a comment.\n"))
    assert config.name == "batonmq" and "sets nothing" in findings.warnings[0]
    assert read_config(None)[1].warnings == []
