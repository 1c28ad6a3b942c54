"""Creating a trace file, and knowing it again: a name or a descriptor may come to mean another."""

from __future__ import annotations

import errno
import itertools
import os
import sys

from ..format import wire
from ..stacks.interruptions import suppress_ours

CHANGED = errno.ESTALE  # by another program, so that it is no longer ours to touch

_FLAGS = os.O_RDWR | getattr(os, "O_BINARY", 0)
_HIGH_DESCRIPTOR = 700


def create(directory: str, stem: str, pid: int | None = None) -> tuple[int, str]:
    """Open `stem.pb`, or a name with the pid when that is taken. Nothing is overwritten."""
    if not os.access(directory, os.F_OK):  # or makedirs would swallow a handler's TimeoutError
        os.makedirs(directory, exist_ok=True)
    pid = pid or os.getpid()
    # Containers restart with the same pid.
    suffixes = itertools.chain(["", f".{pid}"], (f".{pid}.{n}" for n in itertools.count(2)))
    while True:
        path = os.path.join(directory, f"{stem}{next(suffixes)}.pb")
        with suppress_ours(FileExistsError):
            descriptor = os.open(path, _FLAGS | os.O_CREAT | os.O_EXCL, 0o666)
            break
    write_all(descriptor, wire.PREAMBLE)
    return _move_high(descriptor), path


def create_beside(path: str) -> tuple[int, str]:
    """A hidden file that is to replace `path`, under a name that no other process picks."""
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, f".{name}.{os.urandom(4).hex()}.tmp")
    return os.open(temporary, _FLAGS | os.O_CREAT | os.O_EXCL, 0o666), temporary


def status_if_same(file: int | str, known: os.stat_result) -> os.stat_result | None:
    with suppress_ours(OSError):
        status = os.stat(file)
        if os.path.samestat(status, known):
            return status
    return None


def locate(descriptor: int, path: str) -> str:
    """Where the open file is now, given where it was. Raises OSError if it is nowhere."""
    known = os.fstat(descriptor)
    moved_to = None
    for _ in range(3):  # it may be on the move
        if status_if_same(path, known):
            return path
        with suppress_ours(OSError):
            moved_to = os.readlink(f"/proc/self/fd/{descriptor}")
        if moved_to and status_if_same(moved_to, known):
            return moved_to
    raise OSError(errno.ENOENT, "the trace was deleted or replaced")


def reopen(path: str, known: os.stat_result) -> int:
    descriptor = os.open(path, _FLAGS)
    if not status_if_same(descriptor, known):
        os.close(descriptor)
        raise failure(CHANGED)
    return _move_high(descriptor)


def failure(number: int) -> OSError:
    changed = "the trace was changed by another program"
    return OSError(number, changed if number == CHANGED else os.strerror(number))


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def write_at(descriptor: int, data: bytes, offset: int) -> None:
    if sys.platform == "win32":
        os.lseek(descriptor, offset, os.SEEK_SET)
        return write_all(descriptor, data)
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written


def mark_gave_up(descriptor: int) -> None:
    """Overwrites one byte, which works on a full disk."""
    with suppress_ours(OSError):
        write_at(descriptor, b"\x01", wire.GAVE_UP_OFFSET)


def _move_high(descriptor: int) -> int:
    """Low numbers are the ones that a job closes and gets again."""
    if sys.platform == "win32":
        return descriptor
    import fcntl

    high = descriptor
    with suppress_ours(OSError):
        high = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
        os.close(descriptor)
    return high
