"""Runs many seeds of the combined simulation, and prints how to replay each one that fails."""

import argparse
import gc
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.sim.mix.story import run_mix

SEEDS_PER_JOB = 25
REPORT_EVERY = 500


def replay_command(seed):
    return f"python -m tests.sim.mix.story {seed}"


def run_seeds(seeds):
    """The counts of the seeds that passed, and what went wrong with each of the others."""
    counts, failures, began = Counter(), {}, time.process_time()
    for seed in seeds:
        try:
            counts.update(run_mix(seed)[0])
        except Exception as error:
            failures[seed] = f"{type(error).__name__}: {error}"
    return counts, failures, time.process_time() - began


def _spare_the_collector():
    gc.freeze()
    gc.set_threshold(50_000)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.soak.seeds", description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=10_000, help="default: 10000")
    parser.add_argument("--first", type=int, default=0, help="the first seed; default: 0")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="default: one a core")
    options = parser.parse_args(arguments)
    if options.count < 1 or options.jobs < 1:
        parser.error("the count and --jobs must be 1 or more")
    seeds = range(options.first, options.first + options.count)
    jobs = [seeds[at : at + SEEDS_PER_JOB] for at in range(0, len(seeds), SEEDS_PER_JOB)]
    counts, failed, done, seconds = Counter(), [], 0, 0.0
    with ProcessPoolExecutor(options.jobs, initializer=_spare_the_collector) as pool:
        for job, (more, failures, took) in zip(jobs, pool.map(run_seeds, jobs), strict=True):
            counts.update(more)
            failed += failures
            done, seconds = done + len(job), seconds + took
            for seed, error in failures.items():
                print(f"seed {seed} FAILED: {error}\n  replay: {replay_command(seed)}", flush=True)
            if done % REPORT_EVERY == 0:
                print(f"{done:,} of {len(seeds):,} seeds run, {len(failed)} failed", flush=True)
    for what, count in sorted(counts.items()):
        print(f"{count:>12,}  {what}")
    print(f"{done:,} seeds from {seeds[0]} in {seconds:.0f} CPU-seconds: {len(failed)} failed")
    if failed:
        print(replay_command(failed[0]))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
