"""`batonmq run`."""

import logging
from functools import partial

import click

from batonmq.cli.options import defines_option
from batonmq.config.load import load_config, read_config, require

log = logging.getLogger("batonmq")


@click.command()
@click.argument("config_path", metavar="[CONFIG]", required=False)
@defines_option
@click.option("--admin", metavar="HOST:PORT", help="Use this admin address instead of CONFIG's.")
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    envvar="BATONMQ_LOG_LEVEL",
    show_default=True,
)
def run(
    config_path: str | None, defines: dict[str, str], admin: str | None, log_level: str
) -> None:
    """Run a broker in the foreground, until SIGTERM or Ctrl-C.

    CONFIG is a TOML file, or a directory written by `batonmq create`. With none, the broker
    listens on loopback and keeps its store in ./data.
    """
    logging.basicConfig(
        format="%(asctime)s.%(msecs)03d %(levelname)-7s %(message)s", datefmt="%Y-%m-%d %H:%M:%S"
    )
    log.setLevel(log_level.upper())
    loaded, findings = read_config(config_path, defines, admin)
    config = require(loaded, findings)
    for line in findings.ignored:
        log.info("%s", line)
    for line in findings.warnings:
        log.warning("%s", line)

    from batonmq.server.run import run_broker  # Slow to import, and a wrong file needs none of it.

    run_broker(config, partial(load_config, config_path, defines, admin))
