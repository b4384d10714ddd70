"""`python -m tests.fuzz [--seconds N] [TARGET...]` fuzzes each target in a process of its own."""

import argparse
import io
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
import traceback
from contextlib import redirect_stderr
from pathlib import Path

import atheris

with redirect_stderr(io.StringIO()), atheris.instrument_imports(include=["batonmq"]):
    from tests.fuzz.mutation import reword, words_in
    from tests.fuzz.targets import TARGETS

WORK = Path(__file__).parents[2] / ".cache/fuzz"
MAX_MEGABYTES = 1024
MAX_SECONDS_FOR_AN_INPUT = 10
MAX_INPUT_SIZE = 8192


def fuzz(target, seconds, folder, scratch):
    """Goes on after a finding, and keeps the shortest input that fails at each place."""
    with open(folder / "log", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    tempfile.tempdir = scratch
    words, shortest = words_in(target.vocabulary), {}
    (folder / "words").write_text("".join(f'"{word}"\n' for word in words or ["batonmq"]))
    starts = [*target.seeds(), *(path.read_bytes() for path in target.past_findings())]
    for index, data in enumerate(starts):
        (folder / "corpus" / f"seed-{index}").write_bytes(data)

    def try_one(data):
        try:
            target.run(data)
        except Exception as error:
            name = name_of(error)
            if len(data) < shortest.get(name, MAX_INPUT_SIZE + 1):
                shortest[name] = len(data)
                (folder / "found" / name).write_bytes(data)
                (folder / "found" / f"{name}.txt").write_text(
                    traceback.format_exc(), errors="replace"
                )

    def mutate(data, max_size, seed):
        if target.is_text and seed % 4:
            return reword(data, words, seed)[:max_size]
        return atheris.Mutate(data, max_size)

    options = {
        "max_total_time": seconds,
        "rss_limit_mb": MAX_MEGABYTES,
        "timeout": MAX_SECONDS_FOR_AN_INPUT,
        "max_len": MAX_INPUT_SIZE,
        "dict": folder / "words",
        "artifact_prefix": f"{folder}/found/",
        "print_final_stats": 1,
    }
    flags = [f"-{name}={value}" for name, value in options.items()]
    atheris.Setup([target.name, *flags, str(folder / "corpus")], try_one, custom_mutator=mutate)
    atheris.Fuzz()


def name_of(error):
    cause = error.__cause__ or error
    frames = traceback.extract_tb(cause.__traceback__)
    last = ([frame for frame in frames if "/batonmq/" in frame.filename] or frames)[-1]
    return re.sub(r"[^\w-]", "", f"{type(cause).__name__}-{Path(last.filename).stem}-{last.name}")


def run(target, seconds):
    """Whether nothing was found."""
    folder = WORK / target.name
    shutil.rmtree(folder / "found", ignore_errors=True)
    for name in ("corpus", "found"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = target, seconds, folder, scratch
        process = multiprocessing.get_context("fork").Process(target=fuzz, args=arguments)
        process.start()
        process.join(seconds + 120)
        process.kill()
        process.join()
    counted = re.search(r"executed_units: (\d+)", (folder / "log").read_text(errors="replace"))
    found = sorted(path for path in (folder / "found").iterdir() if not path.suffix)
    print(f"{target.name:20} {int(counted[1]) if counted else 0:>9,} inputs {len(found):3} found")
    if process.exitcode or not counted:
        found.append(folder / "log")
    print(*(f"    {os.path.relpath(path)}\n" for path in found), sep="", end="", flush=True)
    return not found


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("names", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    given = parser.parse_args()
    if unknown := set(given.names) - TARGETS.keys():
        parser.error(f"there is no target {min(unknown)}; choose from {', '.join(TARGETS)}")
    outcomes = [run(TARGETS[name], max(given.seconds, 1)) for name in given.names or TARGETS]
    sys.exit(not all(outcomes))


main()
