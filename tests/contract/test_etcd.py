"""The etcd locker's endpoints, logins and TLS."""

import base64

import pytest

from batonmq.ha.etcd_locker import EtcdLocker
from batonmq.ha.locker import Holder, LockState
from batonmq.journal.base import StoreError, Unavailable
from tests.contract.helpers import persistently, take
from tests.support.brokers import free_port
from tests.support.etcd import Etcd, shared_etcd
from tests.support.proxy import Proxy


@pytest.fixture
def locker(closing):
    return lambda url, name="a", lease=600: closing(EtcdLocker(url, Holder(name, name), lease))


def encoded(text):
    return base64.b64encode(text.encode()).decode()


async def test_the_next_endpoint_is_tried_when_one_is_closed_or_silent(locker):
    etcd = shared_etcd()
    with Proxy(etcd.port) as proxy:
        others = f"//127.0.0.1:{free_port()},127.0.0.1:{proxy.port},"
        a = locker(etcd.new_url().replace("//", others), lease=4)
        await take(a)
        proxy.hold()
        assert await persistently(a.renew)


async def test_an_outage_is_explained_and_the_lock_outlives_it(locker):
    etcd = shared_etcd()
    a = locker(etcd.new_url())
    await take(a)
    etcd.stop()
    with pytest.raises(Unavailable, match=f"{etcd.port}: "):
        await a.renew()
    etcd.start()
    assert await persistently(a.renew)


async def test_a_lock_won_without_a_reply_is_known_to_be_won(locker):
    etcd = shared_etcd()
    with Proxy(etcd.port) as proxy:
        a = locker(etcd.new_url().replace(f":{etcd.port}", f":{proxy.port}"))
        lost = proxy.lose_reply_to(b"request_put")
        await take(a)
        assert lost.is_set()
        assert (await a.observe(0)).term == 1


async def test_names_keep_groups_apart(locker):
    url = shared_etcd().new_url()
    await take(locker(url))
    for other in (f"{url}0", f"{url}/lock/offers"):
        assert (await locker(other).observe(0)).state is LockState.NEW


@pytest.mark.parametrize(
    ("value", "said"), [('{"version": 2}', "version 2"), ("junk", "not written by batonmq")]
)
async def test_a_record_that_is_not_understood_is_refused(locker, value, said):
    etcd = shared_etcd()
    url = etcd.new_url()
    key = f"/batonmq/{url.rpartition('/')[2]}/lock/record"
    etcd.call("kv/put", key=encoded(key), value=encoded(value))
    with pytest.raises(StoreError, match=said):
        await locker(url).observe(0)


async def test_logins(locker):
    with Etcd() as etcd:
        url = etcd.new_url()
        early = locker(url.replace("//", "//broker:s3cret@"))
        await take(early)
        for name in ("root", "broker", "stranger"):
            etcd.call("auth/user/add", name=name, password="s3cret")
            etcd.call("auth/role/add", name=name)
            etcd.call("auth/user/grant", user=name, role=name)
        keys = {"key": encoded("/batonmq/"), "range_end": encoded("/batonmq0")}
        etcd.call("auth/role/grant", name="broker", perm={"permType": "READWRITE", **keys})
        etcd.call("auth/enable")
        assert await early.renew()
        for login, said in [
            ("", "check the user and password"),
            ("broker:s3cret-but-wrong@", "check the user and password"),
            ("stranger:s3cret@", "grant the user"),
        ]:
            with pytest.raises(StoreError, match=said) as refusal:
                await locker(url.replace("//", f"//{login}")).observe(0)
            assert "s3cret" not in str(refusal.value)
        etcd.stop()
        etcd.start()  # It has forgotten our token.
        assert await persistently(early.renew)


async def test_tls_with_a_client_certificate(locker):
    with Etcd(tls=True) as etcd:
        url, (cert, key) = etcd.new_url(), etcd.certificate()
        await take(locker(f"{url}?cacert={cert}&cert={cert}&key={key}"))
        with pytest.raises(StoreError, match="not trusted"):
            await locker(f"{url}?cert={cert}&key={key}").observe(0)
        for wrong in (f"{url}?cacert={cert}", url.replace("etcds:", "etcd:")):
            with pytest.raises(Unavailable):
                await locker(wrong).observe(0)
