"""Chooses the kind of journal that a `store.url` names."""

from batonmq.config.schema import Ha
from batonmq.config.store_urls import is_database_url
from batonmq.journal.base import Journal
from batonmq.journal.directory import DirectoryJournal
from batonmq.journal.shortcut import Shortcut


def open_journal(
    url: str,
    archive: str | None = None,
    lease: float = Ha().lease,
    shortcut: Shortcut | None = None,
) -> Journal:
    """Touches nothing until the journal's own `open`."""
    if is_database_url(url):
        from batonmq.journal.sql import SqlJournal

        return SqlJournal(url, archive=archive, lease=float(lease))
    return DirectoryJournal(url, archive=archive, shortcut=shortcut)
