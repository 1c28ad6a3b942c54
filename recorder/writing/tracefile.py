"""Creating a trace file, and the few things done to it other than appending."""

import contextlib
import itertools
import os
import sys

from ..format import wire

_FLAGS = os.O_RDWR | getattr(os, "O_BINARY", 0)
_HIGH_DESCRIPTOR = 700


def create(directory: str, stem: str) -> tuple[int, str]:
    """Open `stem.pb`, or a name with our pid when that is taken. Nothing is overwritten."""
    os.makedirs(directory, exist_ok=True)
    pid = os.getpid()
    # Containers restart with the same pid.
    suffixes = itertools.chain(["", f".{pid}"], (f".{pid}.{n}" for n in itertools.count(2)))
    while True:
        path = os.path.join(directory, f"{stem}{next(suffixes)}.pb")
        try:
            descriptor = os.open(path, _FLAGS | os.O_CREAT | os.O_EXCL, 0o666)
        except FileExistsError:
            continue
        write_all(descriptor, wire.PREAMBLE)
        return _move_high(descriptor), path


def create_temporary(path: str) -> int:
    return os.open(path, _FLAGS | os.O_CREAT | os.O_TRUNC, 0o666)


def reopen(path: str, position: int) -> int:
    descriptor = _move_high(os.open(path, _FLAGS))
    os.lseek(descriptor, position, os.SEEK_SET)
    return descriptor


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def mark_gave_up(path: str) -> None:
    """Overwrites one byte, which works on a full disk."""
    with contextlib.suppress(OSError), open(path, "r+b", buffering=0) as file:
        file.seek(wire.GAVE_UP_OFFSET)
        file.write(b"\x01")


def _move_high(descriptor: int) -> int:
    """Low numbers are the ones that a job closes and gets again."""
    if sys.platform == "win32":
        return descriptor
    import fcntl

    try:
        high = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
    except OSError:
        return descriptor
    os.close(descriptor)
    return high
