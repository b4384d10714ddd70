"""How a running broker writes its log."""

import json
import logging
import os
from datetime import UTC, datetime
from typing import Final

import click

_VARIABLE: Final = "BATONMQ_LOG_FORMAT"

log_format_option = click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    envvar=_VARIABLE,
    show_default=True,
    help="With json, each line is one object.",
)


class _JsonFormatter(logging.Formatter):
    broker: str | None = None

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "broker": self.broker,
            "pid": record.process,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


_JSON = _JsonFormatter()
_TEXT = logging.Formatter(
    "%(asctime)s.%(msecs)03d %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"
)


def set_up_logs(level: str, log_format: str) -> None:
    os.environ[_VARIABLE] = log_format  # For the brokers that a supervisor starts.
    handler = logging.StreamHandler()
    handler.setFormatter(_JSON if log_format == "json" else _TEXT)
    logging.basicConfig(handlers=[handler])
    logging.getLogger("batonmq").setLevel(level.upper())


def name_in_logs(broker: str) -> None:
    _JSON.broker = broker
