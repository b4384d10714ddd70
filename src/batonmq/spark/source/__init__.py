"""The data sources `batonmq` and `batonmq-journal`."""
