"""A broker that starts before its share is mounted."""

from contextlib import suppress

from batonmq.cli.admin_client import AdminUnreachable
from tests.support.brokers import wait_until


def test_no_store_is_made_on_a_mount_point_that_has_nothing_on_it(brokers, tmp_path):
    share, fstab = tmp_path / "the share", tmp_path / "fstab"
    share.mkdir()
    fstab.write_text(f"server:/export {tmp_path}/the\\040share nfs4 hard,nofail 0 0\n")
    settings = {"store": {"url": str(share / "orders")}, "env": {"LIBMOUNT_FSTAB": str(fstab)}}
    broker = brokers.start(role=None, **settings)

    def explains():
        with suppress(AdminUnreachable):
            return f"{share}, which is not mounted" in broker.status()["reason"]

    wait_until(explains, "the reason")
    assert not list(share.iterdir())
    fstab.write_text("")
    broker.wait_for("master")
