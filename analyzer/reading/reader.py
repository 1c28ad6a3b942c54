"""Reading one trace, at once or as it grows."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, TypeVar

from google.protobuf.message import DecodeError

from ...recorder import trace_pb2
from ...recorder.format import wire
from ...recorder.format.cluster import Cluster
from ...recorder.format.definitions import Block, Frame, Label, Member, Owner, Relation, Site, Stack
from ..exceptions import EmptyTrace, OverLimit
from ..model import endings
from ..model import trace as model
from ..model.catalog import Catalog
from . import framing, limits
from .columns import Columns, Inconsistent, read_digest
from .setup import SetupEvents
from .sources import UNPACKING_ERRORS
from .values import ValueReader

T = TypeVar("T")
_BLOCK_BYTES = 1 << 20
_WITNESS_BYTES = 64
# Older recorders put a block's relation into its source.
_OLD_RELATIONS = {"else of ": Relation.ELSE, "past ": Relation.PAST}


class TraceReader:
    def __init__(self, name: str, catalog: Catalog) -> None:
        self._name = name
        self._catalog = catalog
        self._framer = framing.Framer()
        self._columns = Columns()
        self._events = _Events(catalog)
        self._gave_up = False
        self._witness = b""  # the last bytes read, which a compacted file has elsewhere

    def can_resume(self, stream: IO[bytes]) -> bool:
        stream.seek(self._framer.offset - len(self._witness))
        unchanged = bool(self._witness) and stream.read(len(self._witness)) == self._witness
        stream.seek(0)
        return unchanged and not self._framer.damaged

    def read(self, stream: IO[bytes], advance: Callable[[int], None] = lambda size: None) -> None:
        """Read whatever is new. `stream` is at its start."""
        self._gave_up = framing.check_preamble(self._name, stream.read(len(wire.PREAMBLE)))
        if self._witness:
            stream.seek(self._framer.offset)
        for data in self._framer.split(self._blocks(stream, advance)):
            try:
                message = trace_pb2.Trace.FromString(data)
                for event in message.events:
                    self._events.add(event)
                self._events.values.add_norms(message.norms)
                self._columns.add(message, len(self._events.sites), len(self._events.callers))
            except (DecodeError, Inconsistent, UnicodeDecodeError):
                self._framer.damaged = True
                self._framer.offset -= len(data)
                self._events.exit = None
                break
            self._witness = (self._witness + data[-_WITNESS_BYTES:])[-_WITNESS_BYTES:]
            self._check_rank()

    def trace(self) -> model.Trace:
        events, framer = self._events, self._framer
        if events.process is None:
            problem = "is damaged" if framer.damaged else "ends"
            raise EmptyTrace(f"{self._name}: {problem} inside its header")
        rows = self._columns.collectives(
            self._catalog, events.sites, events.callers, events.dropped
        )
        progress_us = int((rows.begin_us + rows.duration_us.clip(0)).max(initial=0))
        ending = events.exit
        if ending and ending.signal and events.last_us > ending.time_us + 2_000_000:
            ending = None  # a handler passed the signal on, and the process lived
        return model.Trace(
            name=self._name,
            process=events.process,
            collectives=rows,
            instances=rows.one_per_instance(),
            call_seqs=self._catalog.share_array(self._columns.get("calls", "seq")),
            sites=tuple(events.sites),
            strategies=tuple(events.strategies),
            tf_configs=(events.process.startup_cluster, *events.tf_configs),
            restores=tuple(events.restores),
            errors=tuple(events.errors),
            stalls=tuple(events.stalls),
            pauses=tuple(events.pauses),
            saves=tuple(events.saves),
            shutdowns=tuple(events.shutdowns),
            samples=tuple(events.samples),
            blind_spots=tuple(events.blind_spots),
            exit=ending,
            last_seq=max(events.last_seq, self._columns.last_seq),
            last_seen_us=max(events.last_us, progress_us),
            last_progress_us=progress_us,
            python_blocked=events.python_blocked,
            dropped=events.dropped,
            digest=read_digest(events.digest, self._catalog, events.sites, events.callers),
            gave_up=self._gave_up,
            values=events.values.values(),
            damaged_at=framer.offset if framer.damaged else None,
            cut=bool(framer.leftover),
            setup=events.setup.setup(),
        )

    def _blocks(self, stream: IO[bytes], advance: Callable[[int], None]) -> Iterator[bytes]:
        read = getattr(stream, "read1", stream.read)  # keeps what precedes a break in an archive
        pending = bytearray()
        try:
            while block := read(_BLOCK_BYTES):
                pending += block
                advance(len(block))
                if self._framer.offset > limits.MOST_TRACE_BYTES:
                    limit = limits.MOST_TRACE_BYTES // 2**30
                    raise OverLimit(f"{self._name}: is over {limit} GiB, the limit for one trace")
                if len(pending) >= _BLOCK_BYTES:
                    yield bytes(pending)
                    pending.clear()
        except UNPACKING_ERRORS:
            pending += b"\xff"  # no record starts with this, so the framer reports damage
        yield bytes(pending)

    def _check_rank(self) -> None:
        process = self._events.process
        clusters = [strategy.cluster for strategy in self._events.strategies]
        ranks = [c.task_index for c in clusters] + [c.size for c in clusters]
        if process:
            ranks += [process.rank, process.cluster.task_index, process.cluster.size]
        if max(ranks, default=0) > limits.MOST_RANKS:
            raise OverLimit(
                f"{self._name}: claims {max(ranks):,} ranks; the limit is {limits.MOST_RANKS:,}"
            )


class _Events:
    def __init__(self, catalog: Catalog) -> None:
        self._share = catalog.share
        self._frames: list[Frame] = []
        self._stacks: list[Stack] = []
        self._labels: list[Label] = []
        self._clusters: dict[bytes, Cluster] = {}
        self.values = ValueReader(catalog, self._stack_of)
        self.sites: list[Site] = []
        self.callers: list[tuple[Stack, str]] = []
        self.process: model.Process | None = None
        self.strategies: list[model.Strategy] = []
        self.tf_configs: list[Cluster] = []
        self.restores: list[model.Restore] = []
        self.errors: list[model.Error] = []
        self.stalls: list[model.Stall] = []
        self.pauses: list[model.Stall] = []
        self.saves: list[endings.Save] = []
        self.shutdowns: list[endings.Shutdown] = []
        self.samples: list[model.Samples] = []
        self.blind_spots: list[model.BlindSpot] = []
        self.setup = SetupEvents(catalog, functools.partial(_stack_in, self._stacks))
        self.exit: model.Exit | None = None
        self.dropped: tuple[int, int] | None = None
        self.digest: bytes | None = None  # its definitions follow it
        self.python_blocked = False
        self.last_seq = self.last_us = 0

    def add(self, event: trace_pb2.Event) -> None:
        kind = event.WhichOneof("kind")
        self.last_seq = max(self.last_seq, event.seq)
        self.last_us = max(self.last_us, event.time_us)
        if self.last_us > 2**53 or self.last_seq > 2**53:
            self.last_seq = self.last_us = 0
            raise Inconsistent("a value out of range")
        if kind:  # a kind added by a later release is passed over
            getattr(self, f"_{kind}")(getattr(event, kind), (event.seq, event.time_us))

    def _process(self, m: Any, at: tuple[int, int]) -> None:
        self.process = self.process or model.Process(
            *(m.rank, m.host, m.pid, m.parent_pid, m.start_unix_us, m.job_id, m.probe),
            *(dict(sorted(m.versions.items())), dict(sorted(m.settings.items()))),
            *(self._cluster(m.startup_cluster), self._cluster(m.cluster)),
            spooled=m.spooled,
        )

    def _frame(self, m: Any, at: tuple[int, int]) -> None:
        blocks = tuple(map(_block, m.blocks))
        owner = Owner(m.owner) if 0 <= m.owner < len(Owner) else Owner.LIBRARY
        self._define(self._frames, m, Frame(m.file, m.line, m.function, m.source, owner, blocks))

    def _stack(self, m: Any, at: tuple[int, int]) -> None:
        if len(m.frames) > limits.DEEPEST_STACK:
            raise Inconsistent("a stack without end")
        self._define(self._stacks, m, tuple(_defined(self._frames, i) for i in m.frames))

    def _label(self, m: Any, at: tuple[int, int]) -> None:
        members = tuple(Member(x.name, x.variable, x.shape) for x in m.members)
        self._define(self._labels, m, Label(m.purpose, members or (Member(),)))

    def _site(self, m: Any, at: tuple[int, int]) -> None:
        label = _defined(self._labels, m.label) if m.label else Label()
        described = (m.op, m.dtype, min(m.item_bytes, 1024), m.device, m.reduction)
        self._define(self.sites, m, Site(*described, self._stack_of(m), label, m.in_branch))

    def _caller(self, m: Any, at: tuple[int, int]) -> None:
        self._define(self.callers, m, (self._stack_of(m), m.function))

    def _layout(self, m: Any, at: tuple[int, int]) -> None:
        self._define(self.values.layouts, m, self.values.layout(m))

    def _assignment(self, m: Any, at: tuple[int, int]) -> None:
        self._define(self.values.assignments, m, self.values.assignment(m))

    def _summary(self, m: Any, at: tuple[int, int]) -> None:
        self.values.add_summary(m, at[0])

    def _strategy(self, m: Any, at: tuple[int, int]) -> None:
        where = self._cluster(m.cluster), self._stack_of(m), dict(sorted(m.communication.items()))
        self.strategies.append(
            model.Strategy(at[0], at[1], m.name, *where, m.proxy_variable, m.proxy_applies)
        )

    def _strategy_ready(self, m: Any, at: tuple[int, int]) -> None:
        if self.strategies:
            self.strategies[-1] = dataclasses.replace(
                self.strategies[-1], devices=tuple(m.devices), joined_us=at[1] if m.joined else None
            )

    def _tf_config_changed(self, m: Any, at: tuple[int, int]) -> None:
        self.tf_configs.append(self._cluster(m))

    def _code(self, m: Any, at: tuple[int, int]) -> None:
        self.setup.add_code(m)

    def _draw(self, m: Any, at: tuple[int, int]) -> None:
        self.setup.add_draw(m)

    def _sharding(self, m: Any, at: tuple[int, int]) -> None:
        self.setup.add_sharding(m)

    def _keras_loop(self, m: Any, at: tuple[int, int]) -> None:
        self.setup.add_keras_loop(m, at[0])

    def _restore(self, m: Any, at: tuple[int, int]) -> None:
        self.restores.append(model.Restore(*at, self._stack_of(m), m.path, m.fingerprint))

    def _error(self, m: Any, at: tuple[int, int]) -> None:
        fate = model.Fate(m.fate) if 0 <= m.fate < len(model.Fate) else model.Fate.RAISED
        self.errors.append(
            model.Error(*at, m.type, m.message, self._stack_of(m), fate, m.number, m.context)
        )

    def _heartbeat(self, m: Any, at: tuple[int, int]) -> None:
        self.python_blocked = m.python_blocked

    def _stall(self, m: Any, at: tuple[int, int]) -> None:
        self.stalls.append(model.Stall(*at, m.idle_us, self._threads(m)))

    def _pause(self, m: Any, at: tuple[int, int]) -> None:
        self.pauses.append(model.Stall(*at, m.idle_us, self._threads(m)))

    def _threads(self, m: Any) -> tuple[model.Thread, ...]:
        return tuple(
            model.Thread(t.name, self._stack_of(t), t.trains, t.is_daemon) for t in m.threads
        )

    def _save(self, m: Any, at: tuple[int, int]) -> None:
        self.saves.append(
            endings.Save(*at, self._stack_of(m), m.path, m.on_preemption, m.got_notice)
        )

    def _shutdown(self, m: Any, at: tuple[int, int]) -> None:
        if 0 <= m.stage < len(endings.Stage):
            stack = tuple(map(_line, m.lines[: limits.DEEPEST_STACK]))
            self.shutdowns.append(endings.Shutdown(*at, endings.Stage(m.stage), m.overdue, stack))

    def _samples(self, m: Any, at: tuple[int, int]) -> None:
        if not len(m.stack) == len(m.in_graph) == len(m.milliseconds):
            raise Inconsistent("columns of unequal length")
        found = tuple(_defined(self._stacks, stack) if stack else () for stack in m.stack)
        self.samples.append(model.Samples(*at, found, tuple(m.in_graph), tuple(m.milliseconds)))

    def _blind_spot(self, m: Any, at: tuple[int, int]) -> None:
        self.blind_spots.append(model.BlindSpot(m.what, self._stack_of(m)))

    def _dropped(self, m: Any, at: tuple[int, int]) -> None:
        self.dropped = min(m.first_seq, 2**53), min(m.last_seq, 2**53)
        self.digest = m.digest.SerializeToString() if m.HasField("digest") else None

    def _exit(self, m: Any, at: tuple[int, int]) -> None:
        # A launcher may kill a process whose program has already finished.
        if self.exit is None or not m.signal:
            stack = self._stack_of(m) or (self.exit.stack if self.exit else ())
            self.exit = model.Exit(*at, m.signal, m.status, stack, m.stopped)

    def _define(self, known: list[T], m: Any, value: T) -> None:
        if m.id == len(known) + 1:
            known.append(self._share(value))
        elif _defined(known, m.id) != value:  # a writer that was interrupted repeats itself
            raise Inconsistent("a definition out of order")

    def _stack_of(self, m: Any) -> Stack:
        return _stack_in(self._stacks, m)

    def _cluster(self, m: Any) -> Cluster:
        key = m.SerializeToString()
        if key not in self._clusters:
            jobs = self._share(tuple((job.name, tuple(job.addresses)) for job in m.jobs))
            self._clusters[key] = Cluster(jobs, m.task_type, m.task_index)
        return self._clusters[key]


def _stack_in(stacks: Sequence[Stack], m: Any) -> Stack:
    return _defined(stacks, m.stack) if m.stack else ()


def _defined(known: Sequence[T], number: int) -> T:
    if not 0 < number <= len(known):
        raise Inconsistent("a reference to nothing")
    return known[number - 1]


def _line(m: Any) -> Frame:
    file, function, source = (x.decode(errors="replace") for x in (m.file, m.function, m.source))
    owner = Owner(m.owner) if 0 <= m.owner < len(Owner) else Owner.LIBRARY
    return Frame(file, m.line, function, source.strip(), owner)


def _block(m: Any) -> Block:
    for prefix, relation in _OLD_RELATIONS.items():
        if m.source.startswith(prefix):
            return Block(m.line, m.source.removeprefix(prefix), m.is_loop, relation)
    relation = Relation(m.relation) if 0 <= m.relation < len(Relation) else Relation.INSIDE
    return Block(m.line, m.source, m.is_loop, relation)
