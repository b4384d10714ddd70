"""Replaces a damaged store by one made of all that can be read. The old files are moved aside.

The id file leaves first and returns last, so no broker can start from half a repair. One that was
interrupted is simply run again.
"""

import os
import shutil
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Final

import msgspec

from batonmq.journal.base import StoreError
from batonmq.journal.care.builder import StoreBuilder
from batonmq.journal.care.rebuild import Outcome, Rebuild
from batonmq.journal.care.salvage import Salvage
from batonmq.journal.care.source import Progress, Wreck, no_progress
from batonmq.journal.care.wreck import DirectoryWreck, recover_id
from batonmq.journal.directory import epochs, layout, takeover
from batonmq.journal.directory.folder import Folder
from batonmq.journal.directory.identity import Store
from batonmq.journal.directory.space import Space
from batonmq.journal.disk import Disk
from batonmq.model.position import ORIGIN

REPORT: Final = "repair.json"

_BUILDING: Final = "repair.building"
_BUILT: Final = "repair.built"  # Complete, and the old files are on their way out.
_MOVING_IN: Final = "repair.moving"
_ASIDE: Final = "repair.old"
_DATA: Final = (layout.SEGMENTS, layout.CHECKPOINTS)


async def salvage_into(
    wreck: Wreck, path: str, progress: Progress, confirmed: int = ORIGIN, epoch: int = 0
) -> Outcome:
    """Write a new directory store, and change nothing in the old one."""
    with StoreBuilder(Disk(), path, wreck.store_id) as builder:
        salvage = Salvage(wreck, progress)
        await salvage.run(confirmed)
        rebuild = Rebuild(wreck, salvage, builder, max(epoch, salvage.epoch + 1))
        outcome = await rebuild.run(path, progress)
    with Folder(Disk(), path) as folder:
        folder.publish(REPORT, [msgspec.json.encode(outcome)])
    return outcome


def refuse_if_held(path: str) -> None:
    with Store(Disk(), path, "") as store:
        _refuse_if_held(store, epochs.newest_epoch(store))


async def repair_directory(
    path: str, into: str | None = None, progress: Progress = no_progress
) -> Outcome:
    with Store(Disk(), path, "") as store, ExitStack() as held:
        _refuse_if_held(store, epochs.newest_epoch(store))
        if not into and (store.has(_BUILT) or store.has(f"{_MOVING_IN}/{layout.IDENTITY}")):
            aside = _swap(store)
            outcome = msgspec.json.decode(store.read(f"{aside}/{REPORT}") or b"", type=Outcome)
            return replace(outcome, store=path, old_files=store.where(aside))
        store.id = recover_id(store)
        if into:
            wreck = DirectoryWreck(store)
            epoch = epochs.newest_epoch(store) + 1
            return await salvage_into(wreck, into, progress, wreck.confirmed, epoch)
        if store.has(layout.REPLICA_STATE):  # It might lead, and overwrite a copy that is whole.
            raise StoreError(
                f"{path} is one copy of a replicated store. Empty it, and it is filled from the "
                "master. If no other copy is sound, repair it with --into."
            )
        try:
            epoch = _shut_out_brokers(store, held)
            for left_over in (_BUILDING, _MOVING_IN):
                shutil.rmtree(store.where(left_over), ignore_errors=True)
            wreck = DirectoryWreck(store)
            building = store.where(_BUILDING)
            outcome = await salvage_into(wreck, building, progress, wreck.confirmed, epoch)
            store.rename(f"{_BUILDING}/{REPORT}", f"{_ASIDE}/{REPORT}")
        except BaseException:
            _put_back(store)
            raise
        store.rename(_BUILDING, _BUILT)
        store.sync_directory()
        return replace(outcome, store=path, old_files=store.where(_swap(store)))


def _refuse_if_held(store: Store, epoch: int) -> None:
    if takeover.is_marker_held(store, epoch):
        raise StoreError(
            f"A broker, or another repair, holds the store {store.path}. "
            "Stop every broker of the group, then repair."
        )


def _shut_out_brokers(store: Store, held: ExitStack) -> int:
    store.make_directory(layout.EPOCHS)
    store.make_directory(_ASIDE)
    _move(store, layout.IDENTITY, f"{_ASIDE}/{layout.IDENTITY}")
    epoch = takeover.mark(store, Space())
    held.callback(store.disk.close, takeover.hold_marker(store, epoch))
    _refuse_if_held(store, epoch - 1)
    return epoch


def _put_back(store: Store) -> None:
    shutil.rmtree(store.where(_BUILDING), ignore_errors=True)
    with suppress(OSError):
        _move(store, f"{_ASIDE}/{layout.IDENTITY}", layout.IDENTITY)
        os.rmdir(store.where(_ASIDE))


def _swap(store: Store) -> str:
    """Each step may be done twice. Returns where the old files are."""
    if store.has(_BUILT):
        store.make_directory(f"{_ASIDE}/{layout.EPOCHS}")
        seals = [name for name in store.names(layout.EPOCHS) if not name.endswith(".begun")]
        for name in (*_DATA, *seals):
            _move(store, name, f"{_ASIDE}/{name}")
        store.rename(_BUILT, _MOVING_IN)
        store.sync_directory()
    for name in (*_DATA, *store.names(f"{_MOVING_IN}/{layout.EPOCHS}")):
        name = name.removeprefix(f"{_MOVING_IN}/")
        _move(store, f"{_MOVING_IN}/{name}", name)
    aside = f"before-repair-{epochs.newest_epoch(store):010}"
    _move(store, _ASIDE, aside)
    _move(store, f"{_MOVING_IN}/{layout.IDENTITY}", layout.IDENTITY)
    shutil.rmtree(store.where(_MOVING_IN))
    return aside


def _move(folder: Folder, name: str, new_name: str) -> None:
    if folder.has(name):
        folder.rename(name, new_name)
        for each in (new_name, name):
            folder.sync_directory(os.path.dirname(each) or ".")
