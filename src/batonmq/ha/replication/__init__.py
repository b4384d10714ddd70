"""A journal and a locker for brokers that share nothing. docs/replication.md has the rules."""
