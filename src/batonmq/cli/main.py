"""The `batonmq` command. A subcommand is imported only when it is used, to start quickly."""

import errno
from importlib import import_module
from typing import Any, Final

import click

from batonmq import __version__, build_kind
from batonmq.model.errors import BatonError, quoted
from batonmq.model.suggest import suggest

# Heading, then command: the module of `batonmq.cli` that defines it, and its line in the help.
COMMANDS: Final = {
    "Try it": {
        "demo": ("demo", "Kill the master of a loaded pair, and account for every message."),
        "producer": ("traffic", "Send test messages."),
        "consumer": ("traffic", "Receive messages."),
    },
    "Set up": {
        "create": ("create", "Write a new broker's configuration."),
        "check": ("check", "Validate a configuration without starting or connecting."),
        "convert": ("convert", "Write an activemq.xml or a broker.xml as TOML."),
        "user": ("user", "Add, change or remove a login."),
        "migrate": ("migrate", "Move queued messages in from a live ActiveMQ."),
        "run": ("run", "Run a broker in the foreground."),
    },
    "Operate": {
        "status": ("status", "Show a broker's role and destinations."),
        "bstat": ("mbeans", "Show a broker's attributes under ActiveMQ's names."),
        "query": ("mbeans", "Show attributes of MBeans, such as Slave."),
        "handover": ("roles", "Pass the master role to a standby, in order."),
        "drill": ("drill", "Prove a failover on your own group, accounting for every message."),
        "promote": ("roles", "Force a standby to become the master."),
        "network": ("network", "Show bridges, or release what is held for a dead group."),
        "journal": ("journal", "Verify, dump, repair or back up a store."),
    },
    "Queues and messages": {
        "dstat": ("destinations", "Show a table of queues and topics."),
        "browse": ("messages", "Show or search a queue's messages."),
        "purge": ("messages", "Discard a queue's messages."),
        "move": ("messages", "Move messages to another queue."),
        "retry": ("messages", "Send dead letters back to where they came from."),
        "subscription": ("destinations", "List subscriptions, or remove an abandoned one."),
    },
    "Spark": {
        "cursor": ("cursor", "List Spark's cursors, or drop one and requeue what it holds."),
        "pipeline": ("pipeline", "Run a pipeline, audit journals, or replay messages."),
    },
}
_MODULES: Final = {name: row[0] for group in COMMANDS.values() for name, row in group.items()}
_ACTIVEMQS_OWN: Final = dict.fromkeys(
    ("start", "console", "stop", "restart"),
    "`batonmq run` runs a broker in the foreground, until Ctrl-C or SIGTERM",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if not ctx.resilient_parsing:
                remedy = _ACTIVEMQS_OWN.get(cmd_name) or suggest(cmd_name, _MODULES)
                ctx.fail(f"there is no command {quoted(cmd_name)}; {remedy}")
            return None
        module = import_module(f"batonmq.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, group in COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(f"{name:12}", row[1]) for name, row in group.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BatonError as error:
            raise click.ClickException(" ".join(str(error).splitlines())) from None
        except OSError as error:
            if error.errno == errno.EPIPE:  # As in `batonmq ... | head`; click ends quietly.
                raise
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message=f"batonmq %(version)s ({build_kind()})")
def main() -> None:
    """A message broker that stays up and loses nothing."""
