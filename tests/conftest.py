"""Fixtures for real broker processes; tests/support/brokers.py shows their use."""

import pytest

from tests.support.brokers import Group


@pytest.fixture
def brokers(tmp_path):
    """An empty group. A traceback in any member's log fails the test."""
    with Group(tmp_path) as group:
        yield group
    print(group.logs())  # Shown only when the test has failed.
    for member in group.members:
        assert "Traceback (most recent call last)" not in member.log()


@pytest.fixture
def broker(brokers):
    """One running master with the default settings."""
    return brokers.start()
