"""Who may open a bridge. tests/system/test_network_faults.py shows a real refusal."""

import pytest

from batonmq.config.load import load_config
from batonmq.config.schema import Acl
from batonmq.core.access import ANONYMOUS, Access, User
from batonmq.model.errors import NotAllowed
from tests.support.xml_files import artemis, classic

OPEN = (Acl("queue://>", read=("*",), write=("*",), admin=("*",)),)


def may_bridge(access, user):
    try:
        access.check_bridge(user)
    except NotAllowed:
        return False
    return True


def bridging_users(config):
    access = Access(config.acl, has_users=True)
    return [u.name for u in config.users if may_bridge(access, User(u.name, frozenset(u.groups)))]


@pytest.mark.parametrize("rules", [(), OPEN])
def test_a_user_needs_the_group_whatever_the_rules_grant(rules):
    access, groups = Access(rules, has_users=True), ("orders", "anonymous", "bridges", "admins")
    allowed = [group for group in groups if may_bridge(access, User("u", frozenset({group})))]
    assert allowed == ["bridges", "admins"]


@pytest.mark.parametrize(
    ("rules", "has_users", "allowed"),
    [((), False, True), ((), True, True), (OPEN, False, True), (OPEN, True, False)],
)
def test_an_anonymous_peer_is_kept_out_by_users_and_rules_together(rules, has_users, allowed):
    assert may_bridge(Access(rules, has_users=has_users), ANONYMOUS) == allowed


def test_the_login_of_a_network_connector_may_bridge_here_too(tmp_path):
    inside = """
    <networkConnector uri="static:(tcp://127.0.0.1:1)" userName="peer" password="p"/>
    <simpleAuthenticationPlugin>
      <authenticationUser username="shop" password="p" groups="users"/>
      <authenticationUser username="peer" password="p" groups="users"/>
    </simpleAuthenticationPlugin>"""
    assert bridging_users(load_config(classic(tmp_path, inside))) == ["peer"]


@pytest.mark.parametrize("listed", ["shop", "peer"])
def test_so_may_the_cluster_user(tmp_path, listed):
    inside = """
    <connector name="own">tcp://127.0.0.1:61616</connector>
    <connector name="other">tcp://127.0.0.1:1</connector>
    <security-enabled>true</security-enabled>
    <cluster-user>peer</cluster-user><cluster-password>p</cluster-password>
    <cluster-connection name="all"><connector-ref>own</connector-ref>
      <static-connectors><connector-ref>other</connector-ref></static-connectors>
    </cluster-connection>"""
    (tmp_path / "artemis-users.properties").write_text(f"{listed} = p\n")
    (tmp_path / "artemis-roles.properties").write_text(f"users = {listed}\n")
    assert bridging_users(load_config(artemis(tmp_path, inside))) == ["peer"]
