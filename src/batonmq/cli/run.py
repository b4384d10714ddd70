"""`batonmq run`."""

import logging
from functools import partial

import click
from msgspec.structs import replace

from batonmq.cli.logs import log_format_option, name_in_logs, set_up_logs
from batonmq.cli.options import defines_option
from batonmq.cli.spare_port import spare_address
from batonmq.config.load import load_config, read_config, require
from batonmq.model.errors import BatonError

log = logging.getLogger("batonmq")


@click.command()
@click.argument("paths", metavar="[CONFIG]...", nargs=-1)
@defines_option
@click.option("--admin", metavar="HOST:PORT", help="Use this admin address instead of CONFIG's.")
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    envvar="BATONMQ_LOG_LEVEL",
    show_default=True,
)
@log_format_option
@click.option("--supervised", is_flag=True, hidden=True)
def run(
    paths: tuple[str, ...],
    defines: dict[str, str],
    admin: str | None,
    log_level: str,
    log_format: str,
    supervised: bool,
) -> None:
    """Run a broker in the foreground, until SIGTERM or Ctrl-C.

    CONFIG is a TOML file, an activemq.xml, a broker.xml, or a directory written by `batonmq
    create`. With none, the broker listens on loopback and keeps its store in ./data. With
    several, each broker runs in a process of its own, which is started again if it dies.
    """
    set_up_logs(log_level, log_format)
    if len(paths) > 1:
        if admin is not None:
            raise BatonError("--admin is for one broker; set `admin` in each file instead")
        return _run_several(paths, defines, log_level)
    if supervised:
        from batonmq.cli.supervisor import stop_with_supervisor

        stop_with_supervisor()
    config_path = paths[0] if paths else None
    loaded, findings = read_config(config_path, defines, admin)
    config = require(loaded, findings)
    name_in_logs(config.name)
    is_xml = bool(findings.origins)
    if is_xml and admin is None and (spare := spare_address(config.admin)) != config.admin:
        findings.warn("", f"{config.admin} is in use, so the admin port is {spare}")
        config = replace(config, admin=spare)
    for line in findings.ignored:
        log.info("%s", line)
    for line in findings.warnings:
        log.warning("%s", line)

    from batonmq.server.run import run_broker  # Slow to import, and a wrong file needs none of it.

    run_broker(config, partial(load_config, config_path, defines, admin))


def _run_several(paths: tuple[str, ...], defines: dict[str, str], log_level: str) -> None:
    from batonmq.cli.supervisor import check_neighbours, supervise

    configs = {path: load_config(path, defines) for path in paths}
    if len(configs) < len(paths):
        raise BatonError("a configuration is named twice; give each broker its own")
    check_neighbours(configs)
    options = [
        f"--log-level={log_level}",
        *(f"-D{name}={value}" for name, value in defines.items()),
    ]
    if not supervise(configs, options):
        raise SystemExit(1)
