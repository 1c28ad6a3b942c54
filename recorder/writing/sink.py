"""Appending records to a trace file: the interface, and its Python implementation."""

import errno
import os
import threading
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ..format import wire
from . import tracefile

SLOTS = 65536
_REMEMBERED_KEYS = 16384

Ticket = tuple[int, int]  # a begin's seq and time


class Probe(NamedTuple):
    """What is fixed about one begin probe."""

    site: int
    slot: int  # holds the id of the call in progress; 0 for an eager collective
    device: int


class Keys(NamedTuple):
    group_size: int
    group_key: int
    instance_key: int


class Sink(Protocol):
    """Each record reaches the kernel before its method returns. Failures set `error`."""

    path: str

    @property
    def size(self) -> int: ...
    @property
    def progress(self) -> int:
        """How many begins and ends were written."""

    @property
    def error(self) -> int: ...
    def now(self) -> int: ...
    def event(self, body: bytes) -> int: ...
    def call(self, slot: int, caller: int) -> int: ...
    def set_slot(self, slot: int, call: int) -> None: ...
    def begin(self, probe: Probe, keys: Keys, dims: Sequence[int]) -> Ticket: ...
    def end(self, ticket: Ticket) -> None: ...
    def seal(self) -> None: ...
    def replace(self, descriptor: int, temporary: str, copied: int) -> None:
        """Add what was written past `copied` to a compacted file, and make that the trace."""

    def stop(self) -> None: ...
    def forget(self) -> None:
        """Stop in a forked child, where locks may be held by threads that are gone."""


class PythonSink:
    """The twin of native/sink.c, for where that was not built."""

    def __init__(self, descriptor: int, path: str, now: Callable[[], int]) -> None:
        self.path = path
        self.size = os.lseek(descriptor, 0, os.SEEK_CUR)
        self.progress = 0
        self.error = 0
        self._now = now
        self._descriptor = descriptor
        self._open = True
        self._lock = threading.RLock()  # a signal handler may run a collective
        self._seq = self._crc = self._stretch = 0
        self._slots: dict[int, int] = {}
        self._newer_keys: dict[tuple[int, int, int], int] = {}
        self._older_keys: dict[tuple[int, int, int], int] = {}

    def now(self) -> int:
        return self._now()

    def event(self, body: bytes) -> int:
        with self._lock:
            return self._record(wire.EVENTS, body, self.now())

    def call(self, slot: int, caller: int) -> int:
        with self._lock:
            seq = self._record(wire.CALLS, wire.field(1, caller))
        if slot:
            self.set_slot(slot, seq)
        return seq

    def set_slot(self, slot: int, call: int) -> None:
        self._slots[slot] = call

    def begin(self, probe: Probe, keys: Keys, dims: Sequence[int]) -> Ticket:
        call = self._slots.get(probe.slot)
        with self._lock:
            columns = (
                probe.site,
                self._seq + 1 - call if call else 0,
                keys.group_key,
                keys.group_size,
                keys.instance_key,
                self._count_use((keys.group_key, keys.instance_key, probe.device)),
                len(dims),
            )
            fields = [wire.field(number, value) for number, value in enumerate(columns, 1)]
            fields += [wire.field(8, dim) for dim in dims]
            now = self.now()
            self.progress += 1
            return self._record(wire.BEGINS, b"".join(fields), now), now

    def end(self, ticket: Ticket) -> None:
        seq, began = ticket
        with self._lock:
            self.progress += 1
            body = wire.field(1, self._seq + 1 - seq) + wire.field(2, self.now() - began)
            self._record(wire.ENDS, body)

    def seal(self) -> None:
        with self._lock:
            if self._stretch:
                self._write(wire.sync(self._crc, self._seq))
                self._crc = self._stretch = 0

    def replace(self, descriptor: int, temporary: str, copied: int) -> None:
        with self._lock, open(self.path, "rb") as old:
            self._own_descriptor()
            old.seek(copied)
            tracefile.write_all(descriptor, old.read())
            os.replace(temporary, self.path)
            os.dup2(descriptor, self._descriptor, inheritable=False)
            self.size = os.lseek(descriptor, 0, os.SEEK_CUR)

    def stop(self) -> None:
        self._open = False

    def forget(self) -> None:
        self._lock = threading.RLock()
        self.stop()

    def _count_use(self, key: tuple[int, int, int]) -> int:
        """Two generations of keys, so that memory stays flat."""
        if len(self._newer_keys) == _REMEMBERED_KEYS:
            self._older_keys, self._newer_keys = self._newer_keys, {}
        uses = self._newer_keys.get(key) or self._older_keys.get(key, 0)
        self._newer_keys[key] = uses + 1
        return uses

    def _record(self, kind: int, body: bytes, time_us: int | None = None) -> int:
        seq = self._seq = self._seq + 1
        data = wire.record(kind, body, seq, time_us)
        self._crc = zlib.crc32(data, self._crc)
        self._stretch += len(data)
        self._write(data)
        if self._stretch >= wire.STRETCH_BYTES:
            self.seal()
        return seq

    def _write(self, data: bytes) -> None:
        if not self._open:
            return
        try:
            self._own_descriptor()
            self.size += len(data)
            tracefile.write_all(self._descriptor, data)
        except OSError as error:
            self.error = error.errno or errno.EIO
            self._open = False

    def _own_descriptor(self) -> None:
        """The job may have closed our descriptor, and the number may now be a file of its own."""
        try:
            ours = os.lseek(self._descriptor, 0, os.SEEK_CUR) == self.size
        except OSError:
            ours = False
        if not ours:
            self._descriptor = tracefile.reopen(self.path, self.size)
