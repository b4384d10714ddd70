"""`batonmq producer` and `batonmq consumer`, with ActiveMQ's and Artemis's spellings too."""

import asyncio
import itertools
import logging
import ssl
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Final

import click

from batonmq.cli.options import ca_option, password_option, user_option
from batonmq.cli.output import printable, progress
from batonmq.client import AsyncClient
from batonmq.client.asynchronous import DEFAULT_URL
from batonmq.client.message import Body, SendOptions
from batonmq.model.destination import parse_destination
from batonmq.model.errors import BatonError

MAX_PREFETCH: Final = 1000
SHOWN_BYTES: Final = 1000

_COUNT: Final = click.IntRange(min=0)
_SIZE: Final = click.IntRange(0, 2**30)
_MILLISECONDS: Final = click.IntRange(0, 10**12)


def _flag(*names: str, default: bool, help: str) -> Callable[[Any], Any]:
    """ActiveMQ writes `--durable true`, and Artemis just `--durable`."""
    return click.option(
        *names, type=bool, is_flag=False, flag_value=True, default=default, help=help
    )


def _shared_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option(
            "--url",
            "--brokerUrl",
            "url",
            default=DEFAULT_URL,
            envvar="BATONMQ_URL",
            show_envvar=True,
            help="One broker, or failover:(tcp://a:61616,tcp://b:61616).",
        ),
        click.option("--destination", default="queue://TEST", help="queue://name or topic://name."),
        click.option(
            "--message-count",
            "--messageCount",
            "count",
            type=_COUNT,
            default=1000,
            help="How many messages, on each connection.",
        ),
        user_option,
        password_option,
        ca_option,
        click.option("--client-id", "--clientId", "--clientID", "client_id", help="A client id."),
        click.option("--sleep", type=_MILLISECONDS, default=0, help="Milliseconds after each."),
        click.option(
            "--threads",
            "--parallelThreads",
            "threads",
            type=click.IntRange(1, 1000),
            default=1,
            help="How many connections.",
        ),
        click.option("--verbose", is_flag=True, help="Print each message."),
    )
    for option in reversed(options):
        command = option(command)
    return command


@dataclass
class _Run:
    """What both commands are asked, and how far they have come."""

    url: str
    destination: str
    count: int
    user: str | None
    password: str | None
    tls: ssl.SSLContext | None
    client_id: str | None
    sleep: int
    threads: int
    verbose: bool
    done: int = 0

    def execute(self, work: Callable[[AsyncClient], Awaitable[None]], summary: str) -> None:
        logging.basicConfig(format="%(message)s", level=logging.WARNING)  # Reconnections.
        self.destination = parse_destination(self.destination)
        if self.client_id and self.threads > 1:
            raise BatonError("a client id serves one connection; leave out --threads")
        started = time.monotonic()
        bar = progress("Messages", self.count * self.threads)
        try:
            with nullcontext(lambda done: None) if self.verbose else bar as self._advance:
                asyncio.run(self._on_each_connection(work))
        except KeyboardInterrupt:
            click.echo(f"Stopped after {self.done} messages.", err=True)
            raise SystemExit(130) from None
        seconds = time.monotonic() - started
        click.echo(f"{summary.format(self.done)} {self.destination} in {seconds:.2f}s.")

    async def _on_each_connection(self, work: Callable[[AsyncClient], Awaitable[None]]) -> None:
        async def connection() -> None:
            async with AsyncClient(
                self.url,
                user=self.user,
                password=self.password,
                client_id=self.client_id,
                tls=self.tls,
            ) as client:
                await work(client)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(self.threads):
                    group.create_task(connection())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def passed(self, verb: str, body: Body, note: str = "") -> None:
        self.done += 1
        self._advance(1)
        if self.verbose:
            click.echo(f"{verb}: {_preview(body)}{note}")
        if self.sleep:
            await asyncio.sleep(self.sleep / 1000)


def _preview(body: Body) -> str:
    data = body.encode() if isinstance(body, str) else bytes(body)
    more = f"... ({len(data)} bytes)" if len(data) > SHOWN_BYTES else ""
    return printable(data[:SHOWN_BYTES].decode(errors="backslashreplace")) + more


@click.command(context_settings={"show_default": True})
@_shared_options
@click.option("--message", help="The text of every message.  [default: test message: N]")
@click.option("--message-size", "--messageSize", "size", type=_SIZE, help="Send this many bytes.")
@click.option(
    "--text-size", "--textMessageSize", "text_size", type=_SIZE, help="Send this much text."
)
@_flag("--persistent", default=True, help="Whether messages outlive the broker.")
@click.option("--non-persistent", is_flag=True, help="The same as --persistent false.")
@click.option(
    "--ttl", "--msgTTL", "--msgttl", "ttl", type=_MILLISECONDS, help="Milliseconds to live."
)
@click.option("--group", "--msgGroupID", "group", help="The message group.")
@click.option(
    "--batch",
    "--transactionBatchSize",
    "--txt-size",
    "batch",
    type=_COUNT,
    default=0,
    help="Send in transactions of this many messages.",
)
def producer(
    message: str | None,
    size: int | None,
    text_size: int | None,
    persistent: bool,
    non_persistent: bool,
    ttl: int | None,
    group: str | None,
    batch: int,
    **shared: Any,
) -> None:
    """Send test messages, and wait until the broker has confirmed them all."""
    run = _Run(**shared)
    choices = (message, bytes(size) if size else None, "x" * text_size if text_size else None)
    fixed = [body for body in choices if body is not None]
    if len(fixed) > 1:
        raise click.UsageError("give only one of --message, --message-size and --text-size")
    options = SendOptions(
        persistent=persistent and not non_persistent,
        ttl=ttl / 1000 if ttl else None,
        headers={"JMSXGroupID": group} if group else None,
    )

    def bodies() -> Iterable[Body]:
        return (fixed[0] if fixed else f"test message: {n}" for n in range(run.count))

    async def send_each(client: AsyncClient) -> None:
        for body in bodies():
            # A line that says "Sent" is a promise, and the first send shows up most mistakes.
            await client.send(run.destination, body, wait=run.verbose or not run.done, **options)
            await run.passed("Sent", body)
        await client.flush()

    async def send_batches(client: AsyncClient) -> None:
        remaining = iter(bodies())
        while chosen := list(itertools.islice(remaining, batch)):
            async with client.transaction() as transaction:
                for body in chosen:
                    transaction.send(run.destination, body, **options)
            for body in chosen:
                await run.passed("Sent", body)

    run.execute(send_batches if batch else send_each, "Produced {} messages to")


@click.command(context_settings={"show_default": True})
@_shared_options
@click.option("--selector", "--filter", "selector", help="Only messages that match this.")
@_flag("--durable", default=False, help="Subscribe to the topic durably; needs --client-id.")
@click.option(
    "--subscription-name",
    "--subscriptionName",
    "subscription_name",
    default="consumer",
    help="The name of that subscription.",
)
@click.option(
    "--receive-timeout",
    type=_MILLISECONDS,
    help="Stop when nothing has come for this many milliseconds.  [default: wait for ever]",
)
@click.option("--break-on-null", is_flag=True, help="The same as --receive-timeout 3000.")
def consumer(
    selector: str | None,
    durable: bool,
    subscription_name: str,
    receive_timeout: int | None,
    break_on_null: bool,
    **shared: Any,
) -> None:
    """Receive and acknowledge messages."""
    run = _Run(**shared)
    if durable and not run.client_id:
        raise click.UsageError("a durable subscription needs an owner; add --client-id")
    if receive_timeout is None and break_on_null:
        receive_timeout = 3000
    patience = None if receive_timeout is None else receive_timeout / 1000

    async def receive(client: AsyncClient) -> None:
        prefetch = max(1, min(run.count, MAX_PREFETCH))
        subscription = await client.subscribe(
            run.destination,
            selector=selector,
            durable=subscription_name if durable else None,
            prefetch=prefetch,
        )
        for number in range(1, run.count + 1):
            message = await subscription.receive(patience)
            if message is None:
                break
            await run.passed("Received", message.body, " (redelivered)" * message.redelivered)
            await client.ack(message, wait=number == run.count)

    run.execute(receive, "Consumed {} messages from")
