"""What a broker.xml means."""

import pytest

from batonmq.config.load import load_config, read_config
from batonmq.config.patterns import overlap
from batonmq.core.access import Access, User
from batonmq.core.policies import Policies
from tests.support.xml_files import artemis

CLUSTER = """
<connectors>
  <connector name="own">tcp://127.0.0.1:61616</connector>
  <connector name="one">tcp://10.0.0.1:61616</connector>
  <connector name="two">tcp://10.0.0.2:61616</connector>
</connectors>
<cluster-user>c</cluster-user><cluster-password>a long cluster secret</cluster-password>
<cluster-connections><cluster-connection name="all">
  <connector-ref>own</connector-ref>{}
</cluster-connection></cluster-connections>"""
ONE = "<static-connectors><connector-ref>one</connector-ref></static-connectors>"
TWO = ONE.replace("</static", "<connector-ref>two</connector-ref></static")


def grants(match, **roles):
    rights = "".join(f'<permission type="{kind}" roles="{who}"/>' for kind, who in roles.items())
    return f'<security-setting match="{match}">{rights}</security-setting>'


def test_acceptors_become_listeners_and_core_is_named(tmp_path):
    acceptors = """
      <acceptor name="a">tcp://0.0.0.0:61616?useEpoll=true;protocols=CORE,AMQP,OPENWIRE</acceptor>
      <acceptor name="b">tcp://0.0.0.0:5672?protocols=AMQP;connectionsAllowed=5</acceptor>
      <acceptor name="c">vm://0</acceptor>"""
    (tmp_path / "etc").mkdir()
    config, findings = read_config(artemis(tmp_path / "etc", acceptors=acceptors))
    assert config.listen == ("tcp://0.0.0.0:61616", "amqp://0.0.0.0:5672?maximumConnections=5")
    assert config.store.url == str(tmp_path / "data/journal")
    assert config.allow_anonymous
    assert sum("Core" in line for line in findings.warnings) == 1


def test_the_most_exact_security_setting_replaces_wider_ones(tmp_path):
    settings = grants("#", consume="all", send="all") + grants("pay.#", consume="bank")
    settings += grants("pay.open", consume="all")
    hidden = '<address name="pay.x"><multicast><queue name="copy"/></multicast></address>'
    config = load_config(artemis(tmp_path, settings + hidden))
    anyone, bank = (User(name, frozenset({name})) for name in ("all", "bank"))
    names = "orders", "pay.x", "pay.open", "*.x", ">", "copy"
    allows = Access(config.acl).allows

    assert config.allow_anonymous is False  # Though no file of users is at hand.
    assert [n for n in names if allows(anyone, "read", f"queue://{n}")] == ["orders", "pay.open"]
    assert [n for n in names if allows(bank, "read", f"queue://{n}")] == ["pay.x", "copy"]
    assert not allows(anyone, "write", "queue://copy")


def test_address_settings_become_policies(tmp_path):
    inside = """<address-settings>
      <address-setting match="#">
        <dead-letter-address>DLA</dead-letter-address><expiry-address>Old</expiry-address>
        <max-size-bytes>10M</max-size-bytes><address-full-policy>PAGE</address-full-policy>
      </address-setting>
      <address-setting match="slow.*">
        <max-delivery-attempts>-1</max-delivery-attempts><redelivery-delay>500</redelivery-delay>
        <max-size-bytes>1M</max-size-bytes><address-full-policy>FAIL</address-full-policy>
      </address-setting></address-settings>
      <addresses><address name="DLA"><anycast><queue name="DLQ"/></anycast></address></addresses>"""
    rules = Policies(load_config(artemis(tmp_path, inside)).policy).rules_for
    usual, slow = rules("queue://q"), rules("topic://slow.x")
    assert (usual.max_deliveries, usual.dead_letter, usual.max_size) == (10, "DLQ", 0)
    assert (slow.max_deliveries, slow.redelivery_delay, slow.expiry_queue) == (0, 0.5, "Old")
    assert (slow.max_size, slow.when_full) == (1 << 20, "refuse")


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (ONE, [("static:(tcp://10.0.0.1:61616)", 1, "c")]),
        (ONE + "<max-hops>3</max-hops>", [("static:(tcp://10.0.0.1:61616)", 3, "c")]),
        (ONE + "<max-hops>0</max-hops>", []),
        (ONE + "<message-load-balancing>OFF</message-load-balancing>", []),
    ],
)
def test_a_cluster_connection_bridges_only_if_it_moves_messages(tmp_path, setting, expected):
    config = load_config(artemis(tmp_path, CLUSTER.format(setting)))
    assert [(each.uri, each.ttl, each.user) for each in config.network] == expected


def test_discovery_groups_become_multicast(tmp_path):
    group = "<group-address>${udp:231.7.7.7}</group-address><group-port>9876</group-port>"
    inside = CLUSTER.format('<discovery-group-ref discovery-group-name="d"/>')
    inside += f'<discovery-group name="d">{group}<refresh-timeout>1</refresh-timeout>'
    inside += f"</discovery-group><broadcast-group>{group}"
    inside += "<connector-ref>own</connector-ref></broadcast-group>"
    config = load_config(artemis(tmp_path, inside))
    assert config.network[0].uri == "multicast://231.7.7.7:9876"
    assert config.listen == ("tcp://127.0.0.1:61616?discoveryUri=multicast://231.7.7.7:9876",)


@pytest.mark.parametrize(("first", "second"), [("master", "slave"), ("primary", "backup")])
def test_replication_in_either_spelling(tmp_path, first, second):
    def read(role, others, **defines):
        policy = f"<ha-policy><replication><{role}/></replication></ha-policy>"
        return read_config(artemis(tmp_path, CLUSTER.format(others) + policy), defines)

    primary, backup = read(first, ONE)[0], read(second, ONE)[0]
    assert (primary.replication.listen, primary.ha.preferred) == ("127.0.0.1:63616", True)
    assert (backup.replication.peers, backup.ha.preferred) == (("10.0.0.1:63616",), False)
    assert primary.replication.secret == backup.replication.secret == "a long cluster secret"
    assert "which broker is its primary" in read(second, TWO)[1].lacking[0]
    told, findings = read(second, TWO, **{"batonmq.replication.peers": "10.0.0.2:63616"})
    assert told.replication.peers == ("10.0.0.2:63616",) and not findings.lacking


def test_an_included_file_counts_and_cannot_include_itself(tmp_path):
    (tmp_path / "more.xml").write_text("<security-settings>\n<role-mapping/></security-settings>")
    (error,) = read_config(artemis(tmp_path, '<xi:include href="more.xml"/>'))[1].errors
    assert "line 2 of more.xml: role-mapping" in error
    (error,) = read_config(artemis(tmp_path, '<xi:include href="broker.xml"/>'))[1].errors
    assert "includes itself" in error


@pytest.mark.parametrize(
    ("inside", "cause"),
    [
        ("<trust-everyone>true</trust-everyone>", "is not known"),
        ("<journal-unsafe>true</journal-unsafe>", "is not known"),
        ('<bridges><bridge name="b"/></bridges>', "[[network]]"),
        ('<xi:include href="http://127.0.0.1:1/x.xml"/>', "never fetched"),
        (grants("a.#.b", send="x"), "cannot match"),
        (grants("a", sned="x"), "no permission"),
        ('<acceptor name="x">tcp://0.0.0.0:1?securityDomain=other</acceptor>', "one domain"),
        ('<acceptor name="x">tcp://0.0.0.0:1?protocols=AMPQ</acceptor>', "no protocol"),
        (
            '<address name="a"><anycast><queue name="a"><filter/></queue></anycast></address>',
            "filter",
        ),
        (
            '<address name="a"><anycast><queue name="b"/><queue name="c"/></anycast></address>',
            "one",
        ),
    ],
)
def test_what_cannot_be_honoured_is_an_error_with_its_line(tmp_path, inside, cause):
    errors = read_config(artemis(tmp_path, inside))[1].errors
    assert any(": line 3: " in error and cause in error for error in errors), errors


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        ("a.*", "*.b", "a.b"),
        (">", "a.*", "a.*"),
        ("a.>", "a", "a"),
        ("a.*", "a", None),
        ("a", "b", None),
    ],
)
def test_what_two_patterns_both_match(first, second, common):
    for one, other in ((first, second), (second, first)):
        assert overlap(f"queue://{one}", f"queue://{other}") == (common and f"queue://{common}")
