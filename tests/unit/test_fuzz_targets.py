"""Each fuzz target still takes its good input, and every past finding stays fixed."""

import pytest

from tests.fuzz.registry import FINDINGS
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_a_target_accepts_its_seeds_and_survives_half_of_each(target):
    seeds = list(target.seeds())
    assert seeds
    for seed in seeds:
        target.accept(seed)
        target.run(seed[: len(seed) // 2])


@pytest.mark.parametrize(
    "file", sorted(FINDINGS.glob("*/*")), ids=lambda f: f"{f.parent.name}/{f.name}"
)
def test_a_past_finding_is_accepted_or_refused_by_name(file):
    TARGETS[file.parent.name].run(file.read_bytes())
