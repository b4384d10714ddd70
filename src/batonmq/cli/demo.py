"""`batonmq demo`. Each act is one function, and `ACTS` gives their order."""

import asyncio
import logging
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from pathlib import Path
from typing import Final, TypeVar

import click
from rich.console import Console
from rich.live import Live
from rich.markup import escape
from rich.padding import Padding
from rich.spinner import Spinner
from rich.table import Table

from batonmq.cli.demo_spark import land_in_parquet
from batonmq.cli.processes import HOST, PATIENCE, BrokerProcess, free_port
from batonmq.client.ledger import BACKLOG, MESSAGE_SIZE, SENDERS, Load
from batonmq.config.schema import Ha
from batonmq.model.errors import BatonError

T = TypeVar("T")

TRAFFIC_SECONDS: Final = 1.5
INDENT: Final = 3


class Node(BrokerProcess):
    def __init__(self, directory: Path, name: str) -> None:
        self.address = f"{HOST}:{free_port()}"
        self.label = f"[bold cyan]{name}[/]"
        settings = {
            "name": name,
            "listen": [f"tcp://{self.address}"],
            "admin": f"{HOST}:{free_port()}",
            "store": {"url": str(directory / "store"), "archive": str(directory / "archive")},
        }
        super().__init__(directory / name, settings)


@dataclass
class Stage:
    console: Console
    directory: Path
    master: Node
    standby: Node

    def __post_init__(self) -> None:
        self.url = f"failover:(tcp://{self.master.address},tcp://{self.standby.address})"
        self.load = Load(self.url)
        self.traffic: asyncio.Task[None] | None = None

    def say(self, text: str) -> None:
        self.console.print(Padding(text, (0, 0, 0, INDENT), expand=False))

    def counts(self) -> str:
        books = self.load.books
        return f"{len(books.confirmed):,} confirmed, {len(books.received):,} received"

    async def wait(self, what: str, work: Awaitable[T]) -> T:
        """Show a spinner and the running counts until `work` ends."""
        spinner = Spinner("dots", style="cyan")
        task = asyncio.ensure_future(work)
        deadline = time.monotonic() + 2 * PATIENCE
        shown = Padding(spinner, (0, 0, 0, INDENT))
        try:
            with Live(shown, console=self.console, transient=True, auto_refresh=False) as live:
                while not (await asyncio.wait([task], timeout=0.08))[0]:
                    if self.traffic is not None and self.traffic.done():
                        self.traffic.result()
                    if time.monotonic() > deadline:
                        raise BatonError(f"the demo got stuck while {what}")
                    spinner.update(text=f"{what}  [dim]{self.counts() if self.traffic else ''}")
                    live.refresh()
        finally:
            task.cancel()
        return task.result()

    async def wait_for(self, node: Node, role: str) -> None:
        await self.wait(f"waiting for {node.name}", asyncio.to_thread(node.wait_for, role))

    async def keep_sending(self) -> None:
        await self.wait("sending", asyncio.sleep(TRAFFIC_SECONDS))

    async def strike(self, blow: signal.Signals) -> float:
        """Signal the master. Returns the seconds until the standby confirms a message."""
        struck = time.monotonic()
        self.master.signal(blow)
        self.master, self.standby = self.standby, self.master
        confirm = self.load.next_confirm_from(self.master.address)
        return await self.wait(f"waiting for {self.master.name} to take over", confirm) - struck


async def start_the_pair(stage: Stage) -> None:
    for node, role, title in (
        (stage.master, "master", "the master"),
        (stage.standby, "standby", "its hot standby"),
    ):
        node.start()
        await stage.wait_for(node, role)
        stage.say(f"{node.label} is {title}  [dim]{node.address}, process {node.pid}")


async def load_the_pair(stage: Stage) -> None:
    stage.traffic = asyncio.create_task(stage.load.run())
    await stage.wait("connecting", stage.load.next_confirm_from(stage.master.address))
    stage.say(f"[dim]{escape(stage.url)}")
    stage.say(
        f"{SENDERS} senders, {MESSAGE_SIZE // 1024} KB each, on disk before each is confirmed."
    )
    stage.say(f"The consumer stays {BACKLOG:,} behind, so there is always something to lose.")
    await stage.keep_sending()


async def kill_the_master(stage: Stage) -> None:
    victim = stage.master
    stage.say(f"[bold red]kill -9 {victim.pid}[/]  [dim]at {stage.counts()}")
    gap = await stage.strike(signal.SIGKILL)
    stage.say(
        f"{stage.master.label} took over, and was confirming [bold]{gap * 1000:.0f} ms[/] later."
    )
    victim.wait()
    victim.start()
    await stage.wait_for(victim, "standby")
    stage.say(f"{victim.label} was started again, caught up, and is now the standby.")
    await stage.keep_sending()


async def freeze_the_master(stage: Stage) -> None:
    victim = stage.master
    stage.say(f"[bold red]kill -STOP {victim.pid}[/]  [dim]at {stage.counts()}")
    gap = await stage.strike(signal.SIGSTOP)
    stage.say(
        f"{stage.master.label} waited out the {Ha().lease:g} s lease, "
        f"and was confirming [bold]{gap:.1f} s[/] later."
    )
    victim.signal(signal.SIGCONT)
    await stage.wait_for(victim, "standby")
    stage.say(f"{victim.label} was thawed, found itself deposed, and became the standby by itself.")
    await stage.keep_sending()


async def account(stage: Stage) -> None:
    assert stage.traffic is not None
    stage.load.finish()
    await stage.wait("draining", stage.traffic)
    books = stage.load.books
    table = Table.grid(padding=(0, 3))
    table.add_column()
    table.add_column(justify="right", style="bold")
    table.add_row("Confirmed to the senders", f"{len(books.confirmed):,}")
    table.add_row("Received", f"{len(books.received):,}")
    table.add_row("Delivered again, flagged as redelivered", f"{books.flagged_repeats:,}")
    for fault, count in (
        ("Delivered again without the flag", books.unflagged_repeats),
        ("Stored twice", books.stored_twice),
        ("Damaged", books.damaged),
        ("Lost", books.lost),
    ):
        table.add_row(fault, f"[{'red' if count else 'green'}]{count:,}")
    stage.console.print(Padding(table, (0, 0, 1, INDENT), expand=False))
    if not books.balanced:
        raise BatonError("the books do not balance; please report this, with the table above")
    stage.say("[bold green]Two masters struck down. Every message is accounted for.")


ACTS: Final = (
    ("Start two brokers on one directory", start_the_pair),
    ("Send numbered messages through a failover: client", load_the_pair),
    ("Kill the master", kill_the_master),
    ("Freeze the new master, as a stalled machine would", freeze_the_master),
    ("Drain the queue, and account for every message", account),
    ("Land orders in Parquet with Spark, across one more kill", land_in_parquet),
)


async def _perform(console: Console, directory: Path) -> None:
    stage = Stage(console, directory, Node(directory, "a"), Node(directory, "b"))
    this = asyncio.current_task()
    assert this is not None
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, this.cancel)
    try:
        for place, (title, act) in enumerate(ACTS, 1):
            console.print(f"\n[bold]{place}. {title}")
            await act(stage)
    finally:
        stage.master.kill()
        stage.standby.kill()


@click.command()
def demo() -> None:
    """Run a pair under load, kill its master, freeze the next, and account for every message.

    It uses free loopback ports and a temporary directory, and leaves nothing behind.
    """
    logging.getLogger("batonmq.client").setLevel(logging.ERROR)  # The acts tell of reconnections.
    console = Console(highlight=False)
    console.print("[bold]batonmq[/] [dim]stays up and loses nothing. See for yourself.")
    with tempfile.TemporaryDirectory(prefix="batonmq-demo-") as directory:
        try:
            asyncio.run(_perform(console, Path(directory)))
        except asyncio.CancelledError:
            raise click.Abort from None
    console.print("\nRun a pair of your own:\n")
    commands = [
        "batonmq create a --shared-store store",
        "batonmq create b --shared-store store --port-offset 100",
        "batonmq run a & batonmq run b &",
    ]
    activate = Path(sys.executable).with_name("activate")
    if shutil.which("batonmq") is None and activate.exists():  # As after `make demo`.
        commands.insert(0, f"source {shlex.quote(str(activate))}")
    for command in commands:
        console.print(f"{' ' * INDENT}[cyan]{escape(command)}", soft_wrap=True)
