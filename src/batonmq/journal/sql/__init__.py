"""A journal kept wholly in PostgreSQL, MySQL or MariaDB."""

from batonmq.journal.sql.journal import SqlJournal

__all__ = ["SqlJournal"]
