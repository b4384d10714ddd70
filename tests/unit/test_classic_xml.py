"""What an activemq.xml means."""

import re

import pytest
from click.testing import CliRunner

from batonmq.cli.main import main
from batonmq.config.errors import ConfigError
from batonmq.config.load import load_config, read_config
from batonmq.config.store_urls import parse_database_url
from batonmq.core.access import Access, User
from batonmq.core.policies import Policies
from tests.support.topologies import TOPOLOGIES
from tests.support.xml_files import classic

BUSY = """
<destinationPolicy><policyMap><policyEntries>
  <policyEntry topic=">" memoryLimit="1 mb">
    <pendingMessageLimitStrategy>
      <constantPendingMessageLimitStrategy limit="1000"/>
    </pendingMessageLimitStrategy>
  </policyEntry>
  <policyEntry queue=">">
    <deadLetterStrategy>
      <individualDeadLetterStrategy queuePrefix="DLQ." processExpired="false"/>
    </deadLetterStrategy>
  </policyEntry>
  <policyEntry queue="plain.>" optimizedDispatch="true"/>
</policyEntries></policyMap></destinationPolicy>
<destinations><queue physicalName="Consumer.a.VirtualTopic.x"/></destinations>
<networkConnectors>
  <networkConnector uri="static:(tcp://127.0.0.1:1)" userName="u" password="a$b{c}">
    <excludedDestinations><topic physicalName=">"/></excludedDestinations>
  </networkConnector>
</networkConnectors>
<plugins>
  <simpleAuthenticationPlugin anonymousAccessAllowed="true" anonymousGroup="guests"><users>
    <authenticationUser username="shop" password="caf\u00e9" groups="shop, all"/>
  </users></simpleAuthenticationPlugin>
  <authorizationPlugin><map><authorizationMap><authorizationEntries>
    <authorizationEntry topic="VirtualTopic.x" write="shop" read="guests" admin="*"/>
  </authorizationEntries></authorizationMap></map></authorizationPlugin>
</plugins>
<systemUsage><systemUsage sendFailIfNoSpaceAfterTimeout="5000">
  <storeUsage><storeUsage limit="1 gb"/></storeUsage>
</systemUsage></systemUsage>
"""
PLACEHOLDERS = """
<bean class="org.springframework.beans.factory.config.PropertyPlaceholderConfigurer">
  <property name="locations"><value>file:${activemq.conf}/my.properties</value></property></bean>"""


def findings_of(file, **defines):
    return read_config(file, defines)[1]


def test_a_busy_file_keeps_its_meaning(tmp_path):
    config = load_config(classic(tmp_path, BUSY))
    rules, access = Policies(config.policy).rules_for, Access(config.acl)
    shop, guest = User("shop", frozenset({"shop"})), User(None, frozenset({"anonymous"}))

    assert config.store.url == str(tmp_path / "data/b/KahaDB")
    assert (config.store.limit, config.store.full_wait) == (1 << 30, 5)
    assert config.destinations == ("queue://Consumer.a.VirtualTopic.x",)
    assert (config.network[0].ttl, config.network[0].exclude) == (1, ("topic://>",))
    assert rules("topic://t").max_pending == 1000
    assert rules("queue://q").dead_letter_queue("queue://q") == "queue://DLQ.q"
    assert not rules("queue://q").dead_letter_expired
    assert rules("queue://plain.q") == Policies([]).rules_for("queue://plain.q")
    assert config.allow_anonymous and config.users[0].groups == ("shop", "all")
    assert access.allows(guest, "read", "topic://VirtualTopic.x")
    assert access.allows(shop, "write", "queue://Consumer.a.VirtualTopic.x")
    assert not access.allows(shop, "write", "queue://Consumer.a.VirtualTopic.y")


SPELLINGS = {
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "latin-1": lambda text: text.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
    "blank lines first": lambda text: f"\n\n {text}".encode(),
    "prefixes": lambda text: re.sub(r"<(/?)(?=[a-z])", r"<\1amq:", text).encode(),
    "units": lambda text: text.replace("1 gb", "1024MB").replace('"5000"', '"5s"').encode(),
    "case": lambda text: text.replace('"true"', '"TRUE"').replace("userName", "username").encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_means_the_same(tmp_path, spelling):
    file = classic(tmp_path, BUSY)
    clean = load_config(file)
    file.write_bytes(SPELLINGS[spelling](file.read_text()))
    assert load_config(file) == clean


def test_convert_writes_toml_that_means_the_same(tmp_path):
    samples = [file for file in TOPOLOGIES.glob("*/*.xml") if "jetty" not in file.name]
    for number, file in enumerate([classic(tmp_path, BUSY.replace("a$b{c}", "${odd}")), *samples]):
        toml, odd = tmp_path / f"{number}.toml", 'a"${b}\\'
        result = CliRunner().invoke(main, ["convert", str(file), f"-Dodd={odd}", "-o", str(toml)])
        assert result.exit_code == 0, result.output
        assert load_config(toml) == load_config(file, {"odd": odd})
        assert toml.stat().st_mode & 0o077 == 0
    assert "# From line 21: networkConnector" in (tmp_path / "0.toml").read_text()
    again = CliRunner().invoke(main, ["convert", str(samples[0]), "-o", str(toml)])
    assert again.exit_code == 1 and "exists" in again.output


@pytest.mark.parametrize(
    ("inside", "cause"),
    [
        ("<plugins><auditEverything/></plugins>", "auditEverything: is not known"),
        ('<plugins><bean class="com.example.Gate"/></plugins>', "'com.example.Gate' is Java code"),
        ("<plugins><jaasCertificateAuthenticationPlugin/></plugins>", "names no user"),
        ('<plugins><jaasAuthenticationPlugin configuration="Ldap"/></plugins>', "login.config"),
        ('<persistenceAdapter><kahaDB syncNever="true"/></persistenceAdapter>', "syncNever"),
        ("<persistenceAdapter><replicatedLevelDB/></persistenceAdapter>", "[replication]"),
        ('<kahaDB directory="${nowhere}/x"/>', "'nowhere' has no value"),
        ('<kahaDB directory="#{T(java.lang.Runtime)}"/>', "never runs"),
        ('<jdbcPersistenceAdapter dataSource="#ds"/>', "no bean is named 'ds'"),
        ('<authorizationPlugin><authorizationEntry read="a"/></authorizationPlugin>', "default"),
        ('<networkConnector uri="k8s://x"/>', "k8s"),
        ('<transportConnector uri="tcp://0.0.0.0:1?needClientAuth=true"/>', "has no TLS"),
        ('<transportConnector uri="ssl://0.0.0.0:1"/>', "no keystore"),
        ('<transportConnector uri="tcp://0.0.0.0:1?a=1&b=2"/>', "write & as &amp;"),
        ('<policyEntry queue="a" allConsumersExclusiveByDefault="true"/>', "exclusive"),
        (
            '<virtualDestinationInterceptor><compositeQueue name="a"><forwardTo>'
            '<topic physicalName="b"/></forwardTo></compositeQueue>'
            "</virtualDestinationInterceptor>",
            "only to queues",
        ),
    ],
)
def test_what_cannot_be_honoured_is_an_error_with_its_line(tmp_path, inside, cause):
    errors = findings_of(classic(tmp_path, inside)).errors
    assert any(": line 5: " in error and cause in error for error in errors), errors


def test_an_attribute_is_reported_on_its_own_line(tmp_path):
    (error,) = findings_of(classic(tmp_path, '<kahaDB directory="/a\nb"\n\n odd="1"/>')).errors
    assert "line 8: kahaDB odd" in error


@pytest.mark.parametrize(
    ("attributes", "inside", "instead"),
    [
        ('deleteAllMessagesOnStartup="true"', "", "never deletes"),
        ('persistent="false"', "", "always stores"),
        ("", '<kahaDB enableJournalDiskSyncs="false"/>', "always syncs"),
        ("", '<kahaDB useLock="false"/>', "always locks"),
        ("", '<kahaDB ignoreMissingJournalfiles="true"/>', "never skips"),
        ("", "", "anyone who can reach it"),
    ],
)
def test_an_unsafe_setting_is_replaced_aloud(tmp_path, attributes, inside, instead):
    config, findings = read_config(classic(tmp_path, inside, attributes))
    assert config and any(instead in warning for warning in findings.warnings)


def test_tuning_is_listed_and_needs_no_placeholder_value(tmp_path):
    inside = '<managementContext><managementContext connectorPort="${jmx}"/></managementContext>'
    findings = findings_of(classic(tmp_path, inside, beside='<import resource="jetty.xml"/>'))
    assert not findings.errors
    assert [line.split(": ")[2] for line in findings.ignored if "label" not in line] == [
        "import",
        "managementContext",
    ]


@pytest.mark.parametrize(
    ("beside", "cause"),
    [
        ('<import resource="http://127.0.0.1:1/jetty.xml"/>', "never fetched"),
        ('<import resource="security.xml"/>', "no such file"),
        ('<bean class="java.lang.ProcessBuilder"/>', "is Java code"),
        ("<camelContext/>", "no Camel routes"),
    ],
)
def test_nothing_is_fetched_or_run(tmp_path, beside, cause):
    (error,) = findings_of(classic(tmp_path, beside=beside)).errors
    assert cause in error


@pytest.mark.parametrize(
    "text",
    [
        '<!DOCTYPE b [<!ENTITY x SYSTEM "other.xml">]><beans>&x;</beans>',
        "<a>" * 99,
        "<html/>",
        "",
        "<",
    ],
)
def test_entities_deep_nesting_and_other_documents_are_refused(tmp_path, text):
    (file := tmp_path / "odd.xml").write_text(text)
    (error,) = findings_of(file).errors
    assert "line 1: " in error


def test_placeholders_come_from_defines_the_environment_and_files(tmp_path, monkeypatch):
    (tmp_path / "my.properties").write_text("# c\nport = 1\nhost: 127.0.\\\n  0.${last:2}\nx=${x}")
    file = classic(
        tmp_path,
        beside=PLACEHOLDERS,
        connectors='<transportConnector uri="tcp://${host}:${port}"/>',
    )
    assert load_config(file).listen == ("tcp://127.0.0.2:1",)
    monkeypatch.setenv("PORT", "2")
    monkeypatch.setenv("ACTIVEMQ_DATA", "/var/amq")
    assert load_config(file).listen == ("tcp://127.0.0.2:2",)
    assert load_config(file).store.url == "/var/amq/b/KahaDB"
    config = load_config(file, {"port": "3", "batonmq.store.url": "/elsewhere"})
    assert (config.listen, config.store.url) == (("tcp://127.0.0.2:3",), "/elsewhere")
    endless = classic(tmp_path, '<kahaDB directory="${x}"/>', beside=PLACEHOLDERS)
    assert "without end" in findings_of(endless).errors[0]


@pytest.mark.parametrize(
    "plugin",
    [
        '<jaasAuthenticationPlugin configuration="activemq"/>',
        '<simpleAuthenticationPlugin><authenticationUser username="u" password="${secret}"/>'
        "</simpleAuthenticationPlugin>",
    ],
)
def test_without_its_login_files_a_file_passes_check_but_does_not_start(tmp_path, plugin):
    file = classic(tmp_path, f"<plugins>{plugin}</plugins>", beside=PLACEHOLDERS)
    config, findings = read_config(file)
    assert config.allow_anonymous is False and findings.lacking
    with pytest.raises(ConfigError, match="properties"):
        load_config(file)


def test_jaas_logins_are_read_from_property_files(tmp_path):
    (tmp_path / "login.config").write_text(
        """/* mine { */ other { com.example.LDAPLoginModule required; };
        mine { // The usual one.
          org.apache.activemq.jaas.PropertiesLoginModule required
            org.apache.activemq.jaas.properties.user="u.properties"
            org.apache.activemq.jaas.properties.group = "g.properties";
        };"""
    )
    (tmp_path / "u.properties").write_text("ann=caf\\u00e9\r\nbob=x=y\r\n")
    (tmp_path / "g.properties").write_text("admins=ann\nall=ann, bob\n")
    config = load_config(classic(tmp_path, '<jaasAuthenticationPlugin configuration="mine"/>'))
    assert [(user.name, user.password, user.groups) for user in config.users] == [
        ("ann", "caf\u00e9", ("admins", "all")),
        ("bob", "x=y", ("all",)),
    ]
    other = classic(tmp_path, '<jaasAuthenticationPlugin configuration="other"/>')
    assert "LDAPLoginModule" in findings_of(other).errors[0]


def test_an_empty_authorization_map_allows_nothing(tmp_path):
    config = load_config(classic(tmp_path, "<authorizationPlugin><map/></authorizationPlugin>"))
    assert not Access(config.acl).allows(User("u", frozenset({"all"})), "read", "queue://q")


@pytest.mark.parametrize(("period", "renewal"), [("5000", 5), ("30000", None)])
def test_a_jdbc_store_with_a_lease(tmp_path, period, renewal):
    inside = f"""<jdbcPersistenceAdapter dataSource="#ds" lockKeepAlivePeriod="{period}">
      <locker><lease-database-locker lockAcquireSleepInterval="10000"
                                     maxAllowableDiffFromDBTime="1000"/></locker>
      <statements><statements tablePrefix="EU_"/></statements></jdbcPersistenceAdapter>"""
    beside = """<bean id="ds" class="org.postgresql.ds.PGPoolingDataSource">
      <property name="serverName" value="db"/><property name="databaseName" value="amq"/>
      <property name="user" value="u"/><property name="password"><value>p@&amp;/</value></property>
      <property name="maxConnections" value="10"/></bean>"""
    config, findings = read_config(classic(tmp_path, inside, beside=beside))
    url = parse_database_url(config.store.url)
    assert (str(url), url.password) == ("postgresql://u@db:5432/amq?prefix=batonmq_eu_", "p@&/")
    assert (config.ha.lease, config.ha.renew_every) == (10, renewal)
    assert any("good time" in line for line in findings.warnings) == (renewal is None)
    assert "p%40" not in repr(config)


def test_a_jks_keystore_gets_the_command_that_converts_it(tmp_path):
    (tmp_path / "broker.store").write_bytes(b"\xfe\xed\xfe\xed\0\0\0\2")
    inside = '<sslContext><sslContext keyStore="broker.store" keyStorePassword="x"/></sslContext>'
    file = classic(tmp_path, inside, connectors='<transportConnector uri="ssl://0.0.0.0:1"/>')
    (error,) = findings_of(file).errors
    assert f"keytool -importkeystore -srckeystore {tmp_path}/broker.store" in error
    assert not findings_of(classic(tmp_path, inside)).errors  # No listener uses it.


def test_neighbours_get_different_admin_ports_and_an_open_console_stays_on_loopback(tmp_path):
    for topology in TOPOLOGIES.iterdir():
        files = [file for file in topology.iterdir() if "jetty" not in file.name]
        assert len({load_config(file).admin for file in files}) == len(files)
    (tmp_path / "jetty.xml").write_text(
        '<beans><bean id="jettyPort"><property name="host" value="0.0.0.0"/>'
        '<property name="port" value="9000"/></bean></beans>'
    )
    beside = '<import resource="jetty.xml"/>'
    assert load_config(classic(tmp_path, beside=beside)).admin == "127.0.0.1:9000"
    assert load_config(classic(tmp_path, BUSY, beside=beside)).admin == "0.0.0.0:9000"
