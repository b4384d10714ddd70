"""A journal in a directory that several brokers may share. docs/store.md describes the layout."""

from batonmq.journal.directory.journal import DirectoryJournal

__all__ = ["DirectoryJournal"]
