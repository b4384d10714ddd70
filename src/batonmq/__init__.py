"""batonmq: a highly available message broker. The public Python API is `batonmq.client`."""

__version__ = "0.1.0"
