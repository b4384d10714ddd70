"""A real master whose syncs stop returning, on whichever thread it makes them."""

import os
import socket

import pytest

from tests.support.brokers import wait_until
from tests.support.traffic import Traffic

FAULTY_SYNC = """
import os, threading, time

real_sync = os.fdatasync

def sync(file):
    on_loop = threading.current_thread() is threading.main_thread()
    while os.path.exists({hang!r}) and on_loop == {on_loop}:
        open({hung!r}, "w").close()
        time.sleep(0.05)
    if not {on_loop}:
        time.sleep(0.005)  # A slow disk, which the master must leave to a thread.
    real_sync(file)

os.fdatasync = sync
"""


@pytest.mark.parametrize("on_loop", [True, False], ids=["fast disk", "slow disk"])
def test_a_master_with_a_hung_disk_sends_its_clients_to_the_next(brokers, tmp_path, on_loop):
    hang, hung = tmp_path / "hang", tmp_path / "hung"
    patch = FAULTY_SYNC.format(hang=str(hang), hung=str(hung), on_loop=on_loop)
    (tmp_path / "sitecustomize.py").write_text(patch)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    a = brokers.start("a", env={"PYTHONPATH": path})
    b = brokers.start("b", role="standby")
    with Traffic(brokers.url) as traffic, socket.create_connection(a.address(), 20) as idle:
        idle.sendall(b"CONNECT\naccept-version:1.2\nhost:/\n\n\0")  # With no heart-beats.
        assert idle.recv(4096).startswith(b"CONNECTED")
        hang.touch()
        wait_until(hung.exists, "a sync to hang")
        b.wait_for("master")
        assert idle.recv(4096) == b""
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(a.address())
        traffic.wait_for_more()
        hang.unlink()
        a.wait_for("standby")
        b.kill()
        a.wait_for("master")
        traffic.wait_for_more()
    assert "Traceback" not in a.log()
