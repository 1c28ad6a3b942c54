"""From a file's begin, end and call records to Collectives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...recorder import trace_pb2
from ...recorder.format import digests
from ...recorder.format.definitions import Site, Stack
from ...recorder.format.digests import mix
from ..model.catalog import Array, Catalog
from ..model.collectives import UNFINISHED, Collectives
from ..model.trace import Digest

_FIELDS = {
    "begins": (
        "site",
        "call_distance",
        "group_key",
        "group_size",
        "instance_key",
        "occurrence",
        "ndim",
        "dims",
        "time_us",
        "seq",
    ),
    "ends": ("begin_distance", "duration_us", "seq"),
    "calls": ("caller", "seq"),
}
# A record still says which collective it is without these, so they read as 0 where absent.
_OPTIONAL = ("call_distance", "group_size", "occurrence", "ndim", "time_us", "duration_us")
_LARGEST = 2**53


class Inconsistent(ValueError):
    """Records that parse, but that no recorder wrote."""


class Columns:
    def __init__(self) -> None:
        self.last_seq = 0
        self._chunks: dict[tuple[str, str], list[Array]] = {
            (kind, name): [np.zeros(0, np.int64)] for kind in _FIELDS for name in _FIELDS[kind]
        }

    def add(self, message: trace_pb2.Trace, sites: int, callers: int) -> None:
        new = {
            (kind, name): _array(getattr(getattr(message, kind), name))
            for kind, name in self._chunks
        }
        for kind, name in new:
            if name in _OPTIONAL and not len(new[kind, name]):
                new[kind, name] = np.zeros_like(new[kind, "seq"])
        for (kind, name), column in new.items():
            wanted = new["begins", "ndim"].sum() if name == "dims" else len(new[kind, "seq"])
            if len(column) != wanted:
                raise Inconsistent("columns of unequal length")
            is_count = name not in ("group_key", "group_size", "instance_key", "dims")
            if is_count and not _within(column, 0, _LARGEST):
                raise Inconsistent("a value out of range")
            if name == "seq" and (np.diff(column, prepend=self.last_seq) <= 0).any():
                raise Inconsistent("records out of order")
        if not _within(new["begins", "site"], 1, sites) or not _within(
            new["calls", "caller"], 1, callers
        ):
            raise Inconsistent("a reference to nothing")
        if not _within(new["begins", "ndim"], 0, 255):
            raise Inconsistent("a tensor of too many dimensions")
        self.last_seq = max(
            self.last_seq, *(int(new[kind, "seq"].max(initial=0)) for kind in _FIELDS)
        )
        for key, column in new.items():
            self._chunks[key].append(column)

    def get(self, kind: str, name: str) -> Array:
        chunks = self._chunks[kind, name]
        if len(chunks) > 1:
            chunks[:] = [
                chunks[1] if len(chunks) == 2 and not len(chunks[0]) else np.concatenate(chunks)
            ]
        return chunks[0]

    def collectives(
        self,
        catalog: Catalog,
        sites: Sequence[Site],
        callers: Sequence[tuple[Stack, str]],
        dropped: tuple[int, int] | None,
    ) -> Collectives:
        begins = {name: self.get("begins", name) for name in _FIELDS["begins"]}
        seq, call_seq = begins["seq"], self.get("calls", "seq")
        eager = begins["call_distance"] == 0
        anchor = seq - begins["call_distance"]
        caller = np.append(self.get("calls", "caller"), len(callers) + 1)[_lookup(call_seq, anchor)]
        caller[eager] = 0
        origin = _origins(catalog, begins["site"], caller, sites, callers)
        device = catalog.devices[origin]
        keys = begins["group_key"], begins["instance_key"]
        occurrence = begins["occurrence"] if dropped else _occurrences(begins, device)
        ndim, dims = begins["ndim"], begins["dims"]
        dims_start = np.cumsum(ndim) - ndim
        collectives = Collectives(
            catalog,
            dims,
            origin,
            mix(*keys, occurrence),
            begins["group_key"].astype(np.int32),
            begins["group_size"].astype(np.int32),
            begins["instance_key"].astype(np.int32),
            _narrow(occurrence),
            digests.hash_shapes(dims, ndim, dims_start),
            ndim.astype(np.uint8),
            _narrow(dims_start),
            _narrow(np.searchsorted(call_seq, anchor) + np.searchsorted(seq[eager], anchor)),
            _narrow(seq),
            begins["time_us"],
            _narrow(self._durations(seq, dropped)),
        )
        order = _program_order(anchor, *keys, occurrence, device)
        in_order = (order[1:] > order[:-1]).all()
        return (collectives if in_order else collectives.take(order)).shared()

    def _durations(self, seq: Array, dropped: tuple[int, int] | None) -> Array:
        durations: Array = np.full(len(seq) + 1, UNFINISHED)
        if dropped:  # the ends of the last begins before the gap went with it
            durations[:-1][seq < dropped[0]] = 0
        begun = self.get("ends", "seq") - self.get("ends", "begin_distance")
        durations[_lookup(seq, begun)] = self.get("ends", "duration_us")
        return durations[:-1]


def read_digest(
    data: bytes | None,
    catalog: Catalog,
    sites: Sequence[Site],
    callers: Sequence[tuple[Stack, str]],
) -> Digest | None:
    """None also for one that no recorder wrote, as the trace can do without it."""
    if data is None:
        return None
    message = trace_pb2.Digest.FromString(data)
    try:
        entries = digests.Entries._make(
            np.array(list(getattr(message, name)), empty.dtype)
            for name, empty in digests.Entries.empty()._asdict().items()
        )
    except OverflowError:
        return None
    if len(set(map(len, entries))) > 1 or message.shift > digests.WIDEST_SHIFT:
        return None
    if not _within(entries.site, 1, len(sites)) or not _within(entries.caller, -1, len(callers)):
        return None
    caller = np.where(entries.caller == digests.UNKNOWN_CALLER, len(callers) + 1, entries.caller)
    origins = _origins(catalog, entries.site, caller, sites, callers).astype(np.int64)
    return Digest(message.shift, entries._replace(site=origins, caller=np.zeros_like(origins)))


def _array(repeated: Any) -> Array:
    if hasattr(repeated, "__array__"):  # newer protobuf hands a column over whole
        return np.asarray(repeated).astype(np.int64)
    try:
        return np.fromiter(repeated, np.int64, len(repeated))
    except OverflowError:
        raise Inconsistent("a value out of range") from None


def _within(column: Array, low: int, high: int) -> bool:
    return not len(column) or bool(column.min() >= low and column.max() <= high)


def _narrow(column: Array) -> Array:
    return column.astype(np.int32) if column.max(initial=0) < 2**31 else column


def _lookup(ordered: Array, wanted: Array) -> Array:
    """Each wanted value's index, or len(ordered)."""
    found: Array = np.searchsorted(ordered, wanted)
    found[np.append(ordered, -1)[found] != wanted] = len(ordered)
    return found


def _origins(
    catalog: Catalog,
    site: Array,
    caller: Array,
    sites: Sequence[Site],
    callers: Sequence[tuple[Stack, str]],
) -> Array:
    choices: list[tuple[Stack | None, str]] = [((), ""), *callers, (None, "")]
    pairs, rows = np.unique(site * len(choices) + caller, return_inverse=True)
    ids = [
        catalog.origin_id(sites[pair // len(choices) - 1], *choices[pair % len(choices)])
        for pair in pairs.tolist()
    ]
    origins: Array = np.array(ids, np.int32)[rows]
    return origins


def _occurrences(begins: Mapping[str, Array], device: Array) -> Array:
    """The recorder forgets old keys to keep its memory flat. A whole trace can be recounted."""
    use = mix(begins["group_key"], begins["instance_key"], device)
    ordered = np.sort(use)
    repeats = ordered[1:] == ordered[:-1]
    occurrence: Array = np.zeros(len(use), np.int64)
    if repeats.any():
        positions = np.arange(len(use))
        starts = np.maximum.accumulate(np.where(np.append(False, repeats), 0, positions))
        occurrence[np.argsort(use, kind="stable")] = positions - starts
    return occurrence


def _program_order(anchor: Array, group: Array, key: Array, turn: Array, device: Array) -> Array:
    """Within a call, independent collectives start in any order. Their keys have one."""
    order: Array = np.lexsort((device, turn, key, group, anchor))
    if not turn.any():
        return order
    # Neighbouring keys that repeat within a call are one graph loop, which goes turn by turn.
    anchor, group, key, turn = anchor[order], group[order], key[order], turn[order]
    new_call = np.append(True, (np.diff(anchor) != 0) | (np.diff(group) != 0))
    new_key = new_call | np.append(True, np.diff(key) != 0)
    starts = np.flatnonzero(new_key)
    repeats = np.maximum.reduceat(turn, starts) > turn[starts]
    continues = repeats & np.append(False, repeats[:-1]) & ~new_call[starts]
    stretch = np.cumsum(~continues)[np.cumsum(new_key) - 1]
    order = order[np.lexsort((turn, stretch))]
    return order
