"""Compiles the message path with mypyc where it can. The same source also runs as it is.

BATONMQ_COMPILE=0 never compiles, and BATONMQ_COMPILE=1 fails rather than fall back.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext

HOT_MODULES = """
    core/backlog core/broker core/consumer core/cursor core/destinations core/dispatch
    core/identities core/log core/queue core/reads core/room core/session core/state
    core/transaction core/upkeep model/position server/connection server/engine ha/lease
    journal/directory/appender journal/directory/writer journal/shortcut ha/replication/appender
    protocols/stomp/handler protocols/stomp/messages protocols/stomp/names
    protocols/stomp/subscription
    protocols/openwire/connection protocols/openwire/handler protocols/openwire/messages
    protocols/openwire/names protocols/openwire/replies protocols/openwire/subscription
    protocols/openwire/transactions
    protocols/mqtt/client protocols/mqtt/handler protocols/mqtt/inbox protocols/mqtt/outbox
    wire/bodies wire/stomp
    wire/openwire/decoder wire/openwire/encoder wire/openwire/kinds wire/openwire/shapes
    wire/mqtt/reader wire/mqtt/writer wire/amqp/decoder wire/amqp/encoder
""".split()
WANTED = os.environ.get("BATONMQ_COMPILE")


def has_compiler():
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc"
    include = sysconfig.get_path("include")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "probe.c").write_text("#include <Python.h>\n")
        command = [*shlex.split(compiler), f"-I{include}", "-c", "probe.c"]
        try:
            return subprocess.run(command, cwd=scratch, capture_output=True).returncode == 0
        except OSError:
            return False


def fall_back(reason):
    if WANTED == "1":
        sys.exit(f"batonmq cannot be compiled: {reason}; unset BATONMQ_COMPILE for pure Python")
    print(f"batonmq will run as pure Python: {reason}", file=sys.stderr)
    return []


def extensions():
    # An editable install stays pure, since a compiled file would hide every edit of its source.
    if WANTED == "0" or "bdist_wheel" not in sys.argv:
        return []
    if not has_compiler():
        return fall_back("there is no C compiler, or no Python.h")
    try:
        from mypyc.build import mypycify

        # A build has few of the dependencies at hand, so the types of the others are unknown.
        options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
        sources = [f"src/batonmq/{module}.py" for module in HOT_MODULES]
        return mypycify([*options, *sources], opt_level="2", debug_level="0", group_name="batonmq")
    except (ImportError, SystemExit) as error:
        return fall_back(f"mypyc failed ({error})")


class AllOrNothing(build_ext):
    def run(self):
        try:
            super().run()
        except Exception as error:
            for output in self.get_outputs():
                Path(output).unlink(missing_ok=True)
            fall_back(f"the C compiler failed ({error})")


setup(ext_modules=extensions(), cmdclass={"build_ext": AllOrNothing})
