"""The tests that docs/testing.md names exist."""

import re
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_every_known_failure_names_tests_that_exist():
    page = (TESTS.parent / "docs" / "testing.md").read_text()
    table = page.partition("## Known failures")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| \d+ \|.*", table, re.MULTILINE)
    sources = "".join(path.read_text() for path in TESTS.glob("*/test_*.py"))
    defined = re.findall(r"def test_(\w+)\(", sources)
    assert len(rows) == 23
    for row in rows:
        names = re.findall(r"`(\w+)`", row.split("|")[3])
        assert names, row
        for name in names:
            assert any(each.startswith(name) for each in defined), f"no test begins with {name}"
