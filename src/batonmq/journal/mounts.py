"""What Linux says is mounted, and what its administrator meant to be."""

import os
import re
from collections.abc import Iterator
from glob import glob
from typing import Final, NamedTuple

MOUNT_UNITS: Final = "/etc/systemd/system/*.mount"

_ESCAPE: Final = re.compile(r"\\([0-7]{3})")


class Mount(NamedTuple):
    device: str
    point: str
    kind: str
    options: list[str]


def mounts() -> list[Mount]:
    """Empty where the system does not tell."""
    found = []
    for line in _lines("/proc/self/mountinfo"):
        fields, described = (part.split(" ") for part in line.split(" - ", 1))
        found.append(Mount(fields[2], _unescape(fields[4]), described[0], described[-1].split(",")))
    return found


def missing_mount(path: str) -> tuple[str, str] | None:
    """A mount point at or above `path` that has nothing on it, and the file that declares it."""
    mounted = {mount.point for mount in mounts()}
    spellings = f"{path}/", f"{os.path.realpath(path)}/"
    for point, declared_in in _declared() if mounted else ():
        # Only a point above `path` is looked at, since another may be a share that hangs.
        is_above = point.startswith("/") and any(s.startswith(f"{point}/") for s in spellings)
        if is_above and os.path.realpath(point) not in mounted:
            return point, declared_in
    return None


def _declared() -> Iterator[tuple[str, str]]:
    table = os.environ.get("LIBMOUNT_FSTAB", "/etc/fstab")  # As for mount(8).
    for fields in map(str.split, _lines(table)):
        if len(fields) > 1 and not fields[0].startswith("#"):
            yield _unescape(fields[1]).rstrip("/"), table
    for unit in glob(MOUNT_UNITS):
        for line in _lines(unit):
            key, _, value = line.partition("=")
            if key.strip() == "Where":
                yield value.strip().rstrip("/"), unit


def _lines(path: str) -> list[str]:
    try:
        with open(path, errors="surrogateescape", newline="\n") as file:
            return [line.rstrip("\n") for line in file]
    except OSError:
        return []


def _unescape(field: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 8)), field)
