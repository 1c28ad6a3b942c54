"""The size cap: keep the start, the definitions and the latest stretch of a growing trace."""

import contextlib
import os
import zlib
from typing import BinaryIO

from .. import trace_pb2
from ..format import wire
from . import tracefile
from .recording import Recording

# Shares of the cap. The old and the new file exist together, and the job writes on meanwhile.
_TRIGGER, _HEAD, _TAIL = 0.55, 0.08, 0.2
_BLOCK = 1 << 20


class Compactor:
    def __init__(self, recording: Recording, cap_bytes: int) -> None:
        self._recording = recording
        self._cap = cap_bytes
        self._trigger = int(cap_bytes * _TRIGGER)
        self._head: tuple[int, int] | None = None
        self._generation = 0

    @property
    def room(self) -> int:
        """Bytes that may be written before the next compaction."""
        return self._trigger - self._recording.sink.size

    def compact(self) -> None:
        """Until the rename, the old file is whole; after it, the new one is."""
        sink = self._recording.sink
        folder, name = os.path.split(sink.path)
        temporary = os.path.join(folder, f".{name}.tmp")
        with open(sink.path, "rb") as old:
            size = sink.size
            head = self._head = self._head or _next_sync(old, int(self._cap * _HEAD))
            tail = _next_sync(old, size - int(self._cap * _TAIL) - wire.STRETCH_BYTES)
            if not head or not tail or tail <= head:
                return
            descriptor = tracefile.create_temporary(temporary)
            try:
                _copy(old, 0, head[0], descriptor)
                tracefile.write_all(descriptor, self._bridge(head[1] + 1, tail[1]))
                copied = max(tail[0], sink.size)
                _copy(old, tail[0], copied, descriptor)
                sink.replace(descriptor, temporary, copied)
            finally:
                os.close(descriptor)
                with contextlib.suppress(OSError):
                    os.unlink(temporary)
        # Definitions are never dropped. Where they alone fill the cap, do not spin on it.
        self._trigger = max(self._trigger, sink.size + int(self._cap * _HEAD))

    def _bridge(self, first_seq: int, last_seq: int) -> bytes:
        self._generation += 1
        dropped = trace_pb2.Dropped(
            generation=self._generation, first_seq=first_seq, last_seq=last_seq
        )
        body = trace_pb2.Event(dropped=dropped).SerializeToString()
        data = wire.record(wire.EVENTS, body, first_seq, 0)
        data += b"".join(self._recording.lasting_records(first_seq, last_seq))
        return data + wire.sync(zlib.crc32(data), last_seq)


def _next_sync(file: BinaryIO, offset: int) -> tuple[int, int] | None:
    """The end offset and last seq of the first whole Sync record after `offset`."""
    offset = max(offset, 0)
    file.seek(offset)
    data = b""
    while block := file.read(4 * wire.STRETCH_BYTES):
        data += block
        found = data.find(wire.SYNC_MARK, wire.SYNC_BYTES)
        if found >= 0:
            end = found + len(wire.SYNC_MARK)
            return offset + end, wire.read_sync(data, end)[1]
    return None


def _copy(source: BinaryIO, start: int, stop: int, descriptor: int) -> None:
    source.seek(start)
    while start < stop:
        block = source.read(min(_BLOCK, stop - start))
        if not block:
            raise OSError("the trace file was shortened by another program")
        tracefile.write_all(descriptor, block)
        start += len(block)
