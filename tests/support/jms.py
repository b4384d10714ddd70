"""Runs Java cases with the real ActiveMQ client, many to one JVM.

A case is a public method of a subclass of JmsKit in tests/compat/java, or a case of the kit.
"""

import os
import re
import subprocess
from pathlib import Path

COMPAT = Path(__file__).parents[1] / "compat"
JARS = [
    f"/usr/share/java/{name}.jar"
    for name in (
        "activemq-client",
        "geronimo-jms_1.1_spec",
        "geronimo-j2ee-management-1.1-spec",
        "hawtbuf",
        "slf4j-api",
        "slf4j-nop",
    )
]
LIGHT_JVM = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


def kit_cases():
    return re.findall(r'all\.put\("([^"]+)"', (COMPAT / "JmsKit.java").read_text())


def cases_of(java_class):
    source = (COMPAT / "java" / f"{java_class}.java").read_text()
    return re.findall(r"^    public void (\w+)\(\)", source, re.MULTILINE)


class Jvm:
    def __init__(self, directory, stomp_address):
        self._classpath = ":".join([*JARS, str(directory)])
        self._environment = os.environ | {"COMPAT_STOMP": stomp_address}
        self._process = None
        options = ["-encoding", "UTF-8", "-proc:none", "-cp", self._classpath, "-d", directory]
        sources = [COMPAT / "JmsKit.java", *(COMPAT / "java").glob("*.java")]
        subprocess.run(["javac", *("-J" + x for x in LIGHT_JVM), *options, *sources], check=True)

    def run(self, java_class, case, url, **actions):
        """Run one case. When it calls `ask("name")`, `actions["name"]()` is run for it."""
        self._process = self._process or subprocess.Popen(
            ["java", *LIGHT_JVM, "-cp", self._classpath, "Driver"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            encoding="utf-8",
        )
        try:
            line = self._exchange(f"{java_class} {case} {url}")
            while line.startswith("ASK "):
                actions[line.removeprefix("ASK ")]()
                line = self._exchange("done")
            assert line == "PASS", line.replace("\t", "\n")
        except BaseException:
            self.close()  # A stuck case must not spoil the next.
            raise

    def close(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def _exchange(self, line):
        print(line, file=self._process.stdin, flush=True)
        return self._process.stdout.readline().removesuffix("\n")
