"""Runs tools/ledger, the black-box loss checker, around faults that the test injects.

with Ledger(brokers.url, seconds=6) as ledger:   # Returns after the first round trip.
    ledger.wait_for_traffic()
    a.kill()
    report = ledger.check()                      # Waits for the end, and asserts no loss.
"""

import json
import subprocess
import tempfile
from pathlib import Path

from tests.support.brokers import wait_until

TOOL = Path(__file__).parents[2] / "tools" / "ledger"
QUICK_RECONNECT = "maxReconnectDelay=50"


def with_options(url, *options):
    return url + ("&" if "?" in url else "?") + "&".join(options)


def _client_url(url):
    if url.startswith("failover:") and "maxReconnectDelay" not in url:
        url = with_options(url, QUICK_RECONNECT)
    return with_options(url, "jms.checkForDuplicates=false")  # Or the client hides repeats.


class Ledger:
    """`options` are the tool's own, as keywords: seconds, rate, lag, size, queue, user..."""

    def __init__(self, send_url, receive_url=None, *, seconds=6, **options):
        options |= {
            "send_url": _client_url(send_url),
            "receive_url": _client_url(receive_url or send_url),
            "seconds": seconds,
        }
        self._options = options

    def __enter__(self):
        self._scratch = tempfile.TemporaryDirectory()
        self._errors = tempfile.TemporaryFile("a+")
        self._trace = Path(self._options.get("trace") or Path(self._scratch.name, "trace"))
        command = [str(TOOL)]
        for key, value in (self._options | {"trace": self._trace}).items():
            command += ["--" + key.replace("_", "-"), str(value)]
        self._process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=self._errors, text=True
        )
        try:
            line = self._process.stdout.readline()
            assert line == "started\n", f"ledger did not start: {line}{self.errors()}"
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()
        self._errors.close()
        self._scratch.cleanup()

    @property
    def running(self):
        return self._process.poll() is None

    def wait_for_traffic(self):
        """Return once more messages have moved: about 150, as the trace is written in blocks."""
        size = self._trace.stat().st_size
        wait_until(lambda: self._trace.stat().st_size > size or not self.running, "traffic")
        assert self.running, "the run ended too soon; give it more seconds"

    def errors(self):
        """What the client's calls have raised so far."""
        self._errors.seek(0)
        return self._errors.read()

    def report(self):
        """Wait for the run to end. The tool's own time-outs bound the wait."""
        return json.loads(self._process.stdout.read().splitlines()[-1])

    def check(self):
        """The report, once it shows no loss, no unflagged duplicate, and sending resumed."""
        report = self.report()
        verdict = report["lost"], report["duplicates_unflagged"], report["recovered"]
        assert verdict == (0, 0, True), f"{report}\n{self.errors()}"
        return report
