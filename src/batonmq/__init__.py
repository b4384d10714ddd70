"""batonmq: a highly available message broker. The public Python API is `batonmq.client`."""

from importlib.util import find_spec

__version__ = "0.1.0"


def build_kind() -> str:
    """Whether the message path was compiled when it was installed."""
    spec = find_spec("batonmq.core.broker")
    return "pure Python" if spec is None or str(spec.origin).endswith(".py") else "compiled"
