"""Queues, topics and transactions, with no sockets, files, threads or clock."""
