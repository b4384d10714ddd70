"""Which seeds the tests run. `BATONMQ_SEEDS=17` replays one, and `1000-2000` searches further."""

import os


def seeds(count):
    first, _, last = os.environ.get("BATONMQ_SEEDS", f"0-{count - 1}").partition("-")
    return range(int(first), int(last or first) + 1)


def first_failure(run, expected, limit=300):
    """The first seed with which `run` raises an `expected` error, and that error."""
    for seed in range(limit):
        try:
            run(seed)
        except expected as error:
            return seed, error
    raise AssertionError(f"{limit} seeds found nothing wrong")
