"""Keystores, logins and routing that an XML file asks for, on a running broker."""

import hashlib
import re
import subprocess

import pytest

from batonmq.cli.admin_client import AdminClient
from batonmq.client import Client
from batonmq.model.errors import BatonError, NotAllowed
from tests.support.brokers import HOST, free_port, wait_until
from tests.support.certificates import Authority
from tests.support.netns import own_network
from tests.support.queues import drain, take, texts
from tests.support.topologies import XmlBroker
from tests.support.xml_files import artemis, classic


def test_pkcs12_keystores_and_a_composite_queue(brokers, tmp_path):
    authority, port = Authority(tmp_path), free_port()
    for command in (
        "openssl pkcs12 -export -in broker.pem -inkey broker.key -out broker.p12 -passout pass:one",
        "keytool -importcert -noprompt -file ca.pem -keystore trust.p12 -storepass second",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    inside = """
      <sslContext><sslContext keyStore="file:${activemq.conf}/broker.p12" keyStorePassword="one"
                              trustStore="trust.p12" trustStorePassword="second"/></sslContext>
      <destinations><queue physicalName="Consumer.early.VirtualTopic.news"/></destinations>
      <destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>
        <virtualTopic name="VirtualTopic.>"/>
        <compositeQueue name="in">
          <forwardTo><queue physicalName="left"/><queue physicalName="right"/></forwardTo>
        </compositeQueue>
      </virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>"""
    url = f"ssl://{HOST}:{port}"
    connector = f'<transportConnector uri="{url}?transport.needClientAuth=true"/>'
    XmlBroker(brokers, classic(tmp_path, inside, connectors=connector)).start("master")
    tls = authority.context(authority)

    with pytest.raises(BatonError), Client(url, tls=authority.context()):
        pass
    with Client(url, tls=tls) as client:
        client.send("topic://VirtualTopic.news", "before any consumer")
        client.send("in", "for both")
        assert texts(take(client.subscribe("left"), 1)) == ["for both"]
    assert texts(drain(url, "Consumer.early.VirtualTopic.news", tls=tls)) == ["before any consumer"]
    assert texts(drain(url, "right", tls=tls)) == ["for both"]
    assert "queue://in" not in str(brokers.members[0].status()["destinations"])


def test_artemis_logins_diverts_and_the_expiry_address(brokers, tmp_path):
    salt, url = b"salt" * 8, f"tcp://{HOST}:{free_port()}"
    digest = hashlib.pbkdf2_hmac("sha1", b"secret", salt, 1024, 64)
    users = f"shop = ENC(1024:{salt.hex().upper()}:{digest.hex().upper()})\nauditor = plain\n"
    (tmp_path / "artemis-users.properties").write_text(users)
    (tmp_path / "artemis-roles.properties").write_text("amq = shop\naudit = auditor\n")
    inside = """
      <security-settings>
        <security-setting match="#">
          <permission type="send" roles="amq"/><permission type="consume" roles="amq"/>
        </security-setting>
        <security-setting match="audit">
          <permission type="consume" roles="audit"/>
        </security-setting>
      </security-settings>
      <address-settings><address-setting match="#">
        <expiry-address>Expired</expiry-address></address-setting></address-settings>
      <addresses>
        <address name="news"><multicast><queue name="kept"/></multicast></address>
      </addresses>
      <diverts><divert name="d">
        <address>orders</address><forwarding-address>audit</forwarding-address></divert></diverts>"""
    file = artemis(tmp_path, inside, f'<acceptor name="a">{url}</acceptor>')
    XmlBroker(brokers, file).start("master")

    with pytest.raises(NotAllowed), Client(url, user="shop", password="wrong"):
        pass
    with Client(url, user="shop", password="secret") as shop:
        shop.send("orders", "order")
        shop.send("topic://news", "news")
        shop.send("brief", "stale", ttl=0.05)
        for queue, text in (("orders", "order"), ("kept", "news"), ("Expired", "stale")):
            assert texts(take(shop.subscribe(queue), 1)) == [text]
        with pytest.raises(NotAllowed):
            shop.subscribe("audit")
    with Client(url, user="auditor", password="plain") as auditor:
        assert texts(take(auditor.subscribe("audit"), 1)) == ["order"]


def test_a_forward_needs_the_right_to_its_targets(brokers):
    forward = [{"destination": "in", "to": ["closed"]}]
    broker = brokers.start(forward=forward, acl=[{"destination": "in", "write": ["*"]}])
    with Client(broker.url) as client, pytest.raises(NotAllowed, match="closed"):
        client.send("in", "refused")


def test_one_file_started_twice_is_a_pair_with_two_admin_ports(brokers, tmp_path):
    connector, port = f'<transportConnector uri="tcp://{HOST}:{free_port()}"/>', free_port()
    file = classic(tmp_path, connectors=connector)
    option = f"-Dbatonmq.admin={HOST}:{port}"
    XmlBroker(brokers, file, option, admin_port=port).start("master")
    second = XmlBroker(brokers, file, option, admin_port=port).start()
    moved = wait_until(lambda: re.search(r"so the admin port is (\S+)", second.log()), "a new port")
    second.admin = AdminClient(moved[1])
    second.wait_for("standby")


def test_a_replicated_artemis_pair_fails_over_and_back(brokers, tmp_path):
    def broker(role, own, other):
        inside = f"""<name>{role}</name><security-enabled>false</security-enabled>
          <connectors><connector name="own">{own}</connector>
            <connector name="other">{other}</connector></connectors>
          <cluster-connections><cluster-connection name="c"><connector-ref>own</connector-ref>
            <static-connectors><connector-ref>other</connector-ref></static-connectors>
          </cluster-connection></cluster-connections>
          <ha-policy><replication><{role}/></replication></ha-policy>"""
        (tmp_path / role).mkdir()
        file = artemis(tmp_path / role, inside, f'<acceptor name="a">{own}</acceptor>')
        return XmlBroker(brokers, file).start()

    with own_network():  # The replication port follows from the client port, so must be free.
        first, second = f"tcp://{HOST}:10001", f"tcp://{HOST}:10002"
        primary, backup = broker("primary", first, second), broker("backup", second, first)
        primary.wait_for("master")
        backup.wait_for("standby")
        with Client(first) as client:
            client.send("orders", "before")
        primary.kill()
        backup.wait_for("master")
        with Client(second) as client:
            client.send("orders", "after")
        primary.start("master")
        assert texts(drain(first, "orders")) == ["before", "after"]
