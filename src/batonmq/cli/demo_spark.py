"""The demo's last act. Spark runs in a process of its own, so the demo can always end it."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Final

from rich.markup import escape

from batonmq.cli.pipeline import INSTALL_SPARK, has_spark
from batonmq.client import AsyncClient
from batonmq.client.ledger import QUEUE, body_of
from batonmq.model.errors import BatonError
from batonmq.spark.java import check_java

if TYPE_CHECKING:
    from batonmq.cli.demo import Stage

ORDERS: Final = 15_000
BATCHES: Final = 3


async def land_in_parquet(stage: "Stage") -> None:
    try:
        if not has_spark():
            raise BatonError(f"add Spark with {INSTALL_SPARK}")
        check_java()
    except BatonError as lack:
        stage.say(f"[dim]Left out: {escape(str(lack))}.")
        return
    stage.traffic = None
    async with _spark_job(stage) as job:
        await stage.wait("sending", _send_orders(stage.url))
        stage.say(f"{ORDERS:,} more orders wait. Spark takes them in {BATCHES} batches.")
        await stage.wait("starting Spark", _hear(job))
        await _go_on(job)
        for batch in range(BATCHES):
            step = await stage.wait("landing", _hear(job))
            stage.say(f"[dim]batch {batch}: {step['messages']:,} messages")
            if batch == 0:
                stage.say(f"[bold red]kill -9 {stage.master.pid}[/]  [dim]in mid-query")
                stage.master.kill()
                stage.master, stage.standby = stage.standby, stage.master
        lake = await stage.wait("counting", _hear(job))
        stage.say(
            f"The query never noticed. Parquet has [bold]{lake['rows']:,}[/] rows, "
            f"and [bold]{lake['orders']:,}[/] different orders."
        )
        audit = await stage.wait("auditing the journal", _hear(job))
    if not (lake["rows"] == lake["orders"] == ORDERS and audit["balanced"]):
        raise BatonError(f"the books do not balance ({audit['verdict']}); please report this")
    stage.say(f"[bold green]The audit of the whole demo balances: {audit['verdict']}")


async def _send_orders(url: str) -> None:
    async with AsyncClient(url) as client:
        for number in range(ORDERS):
            await client.send(QUEUE, body_of(number), headers={"number": number}, wait=False)
        await client.flush()


@asynccontextmanager
async def _spark_job(stage: "Stage") -> AsyncIterator[asyncio.subprocess.Process]:
    arguments = stage.url, QUEUE, str(ORDERS // BATCHES), str(stage.directory)
    job = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "batonmq.spark.demo", *arguments),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(stage.directory)},
        cwd=stage.directory,
        start_new_session=True,
    )
    try:
        yield job
    finally:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        await job.wait()


async def _go_on(job: asyncio.subprocess.Process) -> None:
    assert job.stdin is not None
    job.stdin.write(b"\n")
    await job.stdin.drain()


async def _hear(job: asyncio.subprocess.Process) -> Any:
    assert job.stdout is not None
    said = json.loads(await job.stdout.readline() or '{"error": "Spark ended early"}')
    if "error" in said:
        raise BatonError(said["error"])
    return said
