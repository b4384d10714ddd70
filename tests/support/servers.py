"""What the tests' database and etcd servers have in common."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.brokers import free_port, wait_until

START_TIMEOUT = 120


def program(name, *directories):
    search = os.pathsep.join([*map(str, directories), os.environ["PATH"], "/usr/sbin"])
    path = shutil.which(name, path=search)
    assert path, f"{name} is not installed; the tests need postgresql, mariadb-server and etcd"
    return path


class Server:
    """A process with a directory of its own. It ends with the test run, however that ends."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        # Not under pytest's directory, which only its owner may enter: databases refuse root.
        self.directory = Path(tempfile.mkdtemp(prefix=f"batonmq-{type(self).__name__.lower()}-"))
        self.data = self.directory / "data"
        self.port = free_port()
        self._process = None
        self._as_owner = [program("setpriv"), "--pdeathsig=KILL"]
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self._as_owner += [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}"]
            self._as_owner += ["--clear-groups"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    def run(self, *command):
        """Run a command as the owner of the server's files."""
        done = subprocess.run(
            [*self._as_owner, *map(str, command)], cwd=self.directory, capture_output=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def launch(self, *command):
        with open(self.directory / "log", "ab") as log:
            self._process = subprocess.Popen(
                [*self._as_owner, *map(str, command)],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_until_up(self, answers):
        def up():
            assert self.running, (self.directory / "log").read_text(errors="replace")[-3000:]
            return answers()

        wait_until(up, type(self).__name__, START_TIMEOUT)

    def stop(self, how=None):
        if self.running:
            self._process.send_signal(how or self.stop_signal)
            self._process.wait(START_TIMEOUT)

    def close(self):
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def certificate(self, name="server"):
        """A self-signed certificate for 127.0.0.1, and its key."""
        cert, key = self.directory / f"{name}.pem", self.directory / f"{name}.key"
        if not cert.exists():
            self.run(
                *(program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"),
                *("-subj", f"/O={name}", "-addext", "subjectAltName=IP:127.0.0.1"),
                *("-out", cert, "-keyout", key),
            )
        return cert, key
