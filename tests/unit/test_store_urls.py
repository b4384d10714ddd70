import pytest
from hypothesis import given
from hypothesis import strategies as st

from batonmq.config.store_urls import (
    Endpoint,
    is_database_url,
    is_etcd_url,
    parse_database_url,
    parse_etcd_url,
)
from batonmq.model.uri import InvalidUri


def test_a_full_url():
    url = parse_database_url("postgres://app:p%40ss+w:rd@db1,[::1]:6432/my%20db?prefix=Orders_")
    assert (url.engine, url.database, url.prefix) == ("postgresql", "my db", "orders_")
    assert (url.user, url.password) == ("app", "p@ss+w:rd")
    assert url.endpoints == (Endpoint("db1", 5432), Endpoint("::1", 6432))
    assert str(url) == "postgresql://app@db1:5432,[::1]:6432/my db?prefix=orders_"
    assert "ss+w" not in repr(url)


def test_a_jdbc_url_keeps_its_login_and_sets_aside_the_drivers_options():
    url = parse_database_url(
        "jdbc:mariadb://db/mq?user=app&password=a@b/c&relaxAutoCommit=true&connectTimeout=30000"
    )
    assert (url.engine, url.endpoints) == ("mysql", (Endpoint("db", 3306),))
    assert (url.user, url.password, url.ignored) == ("app", "a@b/c", ("relaxautocommit",))


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        ("postgresql://h/d", "prefer"),
        ("postgresql://h/d?sslmode=require", "require"),
        ("postgresql://h/d?sslmode=require&sslrootcert=/ca", "verify-ca"),
        ("postgresql://h/d?sslrootcert=/ca", "verify-full"),
        ("postgresql://h/d?sslmode=disable&sslrootcert=/ca", "disable"),
        ("jdbc:postgresql://h/d?ssl=true", "verify-full"),
        ("jdbc:mysql://h/d?useSSL=false", "disable"),
        ("jdbc:mysql://h/d?useSSL=true&requireSSL=true", "require"),
        ("jdbc:mysql://h/d?useSSL=true&verifyServerCertificate=true", "verify-ca"),
        ("jdbc:mysql://h/d?sslMode=VERIFY_IDENTITY", "verify-full"),
        ("mysql://h/d?ssl-mode=REQUIRED", "require"),
        ("mysql://h/d?ssl_ca=/ca", "verify-full"),
    ],
)
def test_each_drivers_way_to_ask_for_tls(text, mode):
    assert parse_database_url(text).tls.mode == mode


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("jdbc:oracle:thin:app/s3cret@db:1521:mq", "no other database"),
        ("postgresql://app:s3cret@db", "names no database"),
        ("postgresql://app:s3cret@/mq", "host:port"),
        ("postgresql://app:s3cret@db:99999/mq", "host:port"),
        ("postgresql://app:s3cret/x@db/mq", "Percent-encode"),
        ("postgresql://app:s3cret?x@db/mq", "Percent-encode"),
        ("postgresql://db/mq?password=a&s3cret", "Percent-encode"),
        ("postgresql://app:s3cret@db/mq?prefix=a;drop", "prefix"),
        ("postgresql://app:s3cret@db/mq?prefx=a", "'prefx' is unknown"),
        ("postgresql://app:s3cret@db/mq?sslmode=yes", "sslmode"),
        ("postgresql://app:s3cret@db/mq?sslkey=/key", "add sslcert"),
        ("postgresql://app:s3cret@db/mq?connect_timeout=nan", "seconds"),
        ("postgresql://app:s3cret@db/mq%00", "control character"),
        ("jdbc:mysql://db/mq?password=s3cret&trustCertificateKeyStoreUrl=x", "is unknown"),
        ("etcd://app:s3cret@h:2379", "group name"),
        ("etcd://app:s3cret@h:2379,/orders", "host:port"),
        ("etcd://app:s3cret@h:2379/orders?ttl=3", "'ttl' is unknown"),
    ],
)
def test_mistakes_are_named_without_the_password(text, said):
    with pytest.raises(InvalidUri, match=said) as refusal:
        (parse_etcd_url if is_etcd_url(text) else parse_database_url)(text)
    assert "s3cret" not in str(refusal.value)


def test_an_etcd_url():
    url = parse_etcd_url("etcd://app:s3cret@a,b:2380/eu/orders?cacert=/ca.pem")
    assert str(url) == "etcds://a:2379,b:2380/eu/orders"
    assert (url.user, url.password, url.tls.ca) == ("app", "s3cret", "/ca.pem")
    assert parse_etcd_url("etcd://a/orders").tls.mode == "disable"


def test_a_directory_is_neither():
    for text in ("data", "/var/lib/mysql", "postgresql", "etcd"):
        assert not is_database_url(text) and not is_etcd_url(text)


@given(st.text("ah1:/?@&=,%[]é\n", max_size=30))
def test_any_text_is_parsed_or_refused(text):
    for parse, scheme in [(parse_database_url, "mysql://"), (parse_etcd_url, "etcd://")]:
        try:
            assert parse(scheme + text).endpoints
        except InvalidUri as refusal:
            assert "\n" not in str(refusal)
