"""Shared by the programs here, which run under the Python that has Qpid Proton."""

import faulthandler
import sys

PATIENCE = 60


def ask(action):
    """Have the test do something to the brokers, and wait until it has."""
    print("ASK", action, flush=True)
    sys.stdin.readline()


def main(cases):
    faulthandler.dump_traceback_later(2 * PATIENCE, exit=True)
    cases[f"case_{sys.argv[1]}"](*sys.argv[2:])
    print("PASS")
