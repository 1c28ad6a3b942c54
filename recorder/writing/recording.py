"""One open trace: gives ids to definitions and writes events."""

import collections
import errno
import threading
from collections.abc import Callable, Hashable
from typing import Any

from .. import trace_pb2
from ..format import wire
from ..format.definitions import Frame, Label, Site, Stack
from . import tracefile
from .sink import Probe, Sink

_KEPT_EVENTS = 200


def text(value: object, limit: int = 1000) -> str:
    """A string that protobuf accepts: file names and messages may hold lone surrogates."""
    return str(value)[:limit].encode(errors="replace").decode()


class Recording:
    def __init__(self, sink: Sink, process: trace_pb2.Process) -> None:
        self.sink = sink
        self.process = process
        self.training_thread = threading.get_ident()
        self._lock = threading.RLock()
        self._ids: dict[str, dict[Hashable, int]] = collections.defaultdict(dict)
        self._definitions: list[tuple[int, bytes]] = []
        self._kept: collections.deque[tuple[int, bytes]] = collections.deque(maxlen=_KEPT_EVENTS)
        self.write(process=process)
        sink.seal()

    def write(self, **event: Any) -> None:
        self.sink.event(trace_pb2.Event(**event).SerializeToString())

    def write_lasting(self, **event: Any) -> None:
        """Write an event that outlives the stretch it is in."""
        with self._lock:
            self._kept.append(self._write_copy(event))

    def give_up(self) -> None:
        self.sink.give_up()

    def locate(self) -> str:
        """Where the sink's file is now. Raises OSError if records no longer get there."""
        descriptor = self.sink.descriptor()
        if descriptor < 0:
            raise tracefile.failure(self.sink.error or errno.EBADF)
        return tracefile.locate(descriptor, self.sink.path)

    def lasting_records(self, first_seq: int, last_seq: int) -> list[bytes]:
        with self._lock:
            records = sorted([*self._definitions, *self._kept])
        return [record for seq, record in records if first_seq <= seq <= last_seq]

    def stack(self, stack: Stack) -> int:
        if not stack:
            return 0
        return self._define("stack", stack, lambda: {"frames": [self._frame(f) for f in stack]})

    def caller(self, stack: Stack, function: str) -> int:
        return self._define(
            "caller",
            (stack, function),
            lambda: {"stack": self.stack(stack), "function": text(function)},
        )

    def probe(self, site: Site, slot: int = 0) -> Probe:
        def fields() -> dict[str, Any]:
            ids = {"stack": self.stack(site.stack), "label": self._label(site.label)}
            return site._asdict() | ids

        with self._lock:
            devices = self._ids["device"]
            device = devices.setdefault(site.device, len(devices))
        return Probe(self._define("site", site, fields), slot, device)

    def blind_spot(self, what: str, stack: Stack = ()) -> None:
        with self._lock:
            seen = self._ids["blind_spot"]
            if what not in seen:
                seen[what] = len(seen)
                spot = {"what": text(what), "stack": self.stack(stack)}
                self._definitions.append(self._write_copy({"blind_spot": spot}))

    def _frame(self, frame: Frame) -> int:
        return self._define(
            "frame",
            frame,
            lambda: {
                "file": text(frame.file),
                "line": frame.line,
                "function": text(frame.function),
                "source": text(frame.source),
                "owner": int(frame.owner),
                "blocks": [b._replace(source=text(b.source))._asdict() for b in frame.blocks],
            },
        )

    def _label(self, label: Label) -> int:
        if not label.purpose:
            return 0
        return self._define(
            "label",
            label,
            lambda: {
                "purpose": label.purpose,
                "members": [m._replace(name=text(m.name))._asdict() for m in label.members],
            },
        )

    def _define(self, kind: str, value: Hashable, fields: Callable[[], dict[str, Any]]) -> int:
        ids = self._ids[kind]
        with self._lock:
            number = ids.get(value)
            if number is None:
                number = len(ids) + 1
                self._definitions.append(self._write_copy({kind: {"id": number, **fields()}}))
                ids[value] = number
            return number

    def _write_copy(self, event: dict[str, Any]) -> tuple[int, bytes]:
        body = trace_pb2.Event(**event).SerializeToString()
        seq = self.sink.event(body)
        return seq, wire.record(wire.EVENTS, body, seq, self.sink.now())
