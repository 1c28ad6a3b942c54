"""Adding the records that the size cap drops to the trace's digest."""

from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from .. import trace_pb2
from ..format import digests
from ..format.digests import Array, Entries

_REMEMBERED_CALLS = 1024
_NOTHING = np.zeros(0, np.int64)


class RunningDigest(NamedTuple):
    """Immutable, so that a compaction that fails counts nothing twice."""

    most_entries: int
    shift: int = 0
    entries: Entries = Entries.empty()
    call_seqs: Array = _NOTHING  # of the latest calls, whose collectives may be yet to come
    callers: Array = _NOTHING
    turns: Array = _NOTHING  # hashes of the latest

    def plus(self, stretches: bytes) -> "RunningDigest":
        try:
            records = trace_pb2.Trace.FromString(stretches)
            return self._plus(records.begins, records.calls)
        except (DecodeError, ValueError, IndexError):
            return self  # damaged on disk; the analyzer finds these buckets incomplete

    def message(self) -> trace_pb2.Digest:
        columns = {name: column.tolist() for name, column in self.entries._asdict().items()}
        return trace_pb2.Digest(shift=self.shift, **columns)

    def _plus(self, begins: Any, calls: Any) -> "RunningDigest":
        call_seqs = np.append(self.call_seqs, _array(calls.seq))
        callers = np.append(self.callers, _array(calls.caller))
        seq, site, distance = map(_array, (begins.seq, begins.site, begins.call_distance))
        found = np.searchsorted(call_seqs, seq - distance)
        found[np.append(call_seqs, -1)[found] != seq - distance] = len(call_seqs)
        caller = np.where(distance, np.append(callers, digests.UNKNOWN_CALLER)[found], 0)
        keys = _array(begins.group_key), _array(begins.instance_key), _array(begins.occurrence)
        turns, firsts = np.unique(digests.mix(site, seq - distance, keys[2]), return_index=True)
        opens_turn = np.zeros(len(seq), bool)
        opens_turn[firsts] = ~np.isin(turns, self.turns)
        ndim = _array(begins.ndim)
        shapes = digests.hash_shapes(_array(begins.dims), ndim, np.cumsum(ndim) - ndim)
        new = digests.entries_of(
            keys, _array(begins.group_size), shapes, (site, caller), opens_turn, seq
        )
        entries, shift = self.entries.plus(new.merged(self.shift)).merged(), self.shift
        while len(entries.site) > self.most_entries and shift < digests.WIDEST_SHIFT:
            entries, shift = entries.merged(1), shift + 1
        latest = slice(-_REMEMBERED_CALLS, None)
        return RunningDigest(
            self.most_entries, shift, entries, call_seqs[latest], callers[latest], turns
        )


def _array(repeated: Any) -> Array:
    if hasattr(repeated, "__array__"):  # newer protobuf hands a column over whole
        return np.asarray(repeated).astype(np.int64)
    return np.fromiter(repeated, np.int64, len(repeated))
