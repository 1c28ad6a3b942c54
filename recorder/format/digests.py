"""The digest of dropped collectives. The hashes here are part of the trace format.

An entry stands for the collectives that one site, reached from one caller, began in one bucket.
Buckets follow from keys, and sums from keys and shapes, so they are the same on every rank. Sums
add up in any order, so entries can be merged, and completed with the records that a trace kept.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backports import zip_equal

Array = NDArray[Any]

UNKNOWN_CALLER = -1
WIDEST_SHIFT = 40


class Entries(NamedTuple):
    """The columns of the Digest message."""

    group_key: Array
    bucket: Array
    site: Array
    caller: Array
    collectives: Array
    turns: Array
    instance_sum: Array
    tensor_sum: Array
    first_seq: Array
    last_seq: Array

    @classmethod
    def empty(cls) -> "Entries":
        return cls(*(np.zeros(0, np.uint64 if "_sum" in n else np.int64) for n in cls._fields))

    def take(self, rows: Array) -> "Entries":
        return Entries(*(column[rows] for column in self))

    def plus(self, other: "Entries") -> "Entries":
        return Entries(*map(np.concatenate, zip_equal(self, other)))

    def merged(self, shift: int = 0) -> "Entries":
        """One entry for each site and caller in each bucket, made 2**shift times as wide."""
        if not len(self.site):
            return self
        keys = np.stack([self.group_key, self.bucket >> shift, self.site, self.caller])
        order = np.lexsort(keys[::-1])
        keys, rows = keys[:, order], self.take(order)
        starts = np.flatnonzero(np.append(True, (keys[:, 1:] != keys[:, :-1]).any(axis=0)))
        sums = rows.collectives, rows.turns, rows.instance_sum, rows.tensor_sum
        return Entries._make(
            [
                *keys[:, starts],
                *(np.add.reduceat(column, starts) for column in sums),
                np.minimum.reduceat(rows.first_seq, starts),
                np.maximum.reduceat(rows.last_seq, starts),
            ]
        )


def entries_of(
    keys: tuple[Array, Array, Array],
    group_size: Array,
    shape_hash: Array,
    origin: tuple[Array, Array],
    opens_turn: Array,
    seq: Array,
) -> Entries:
    """An entry for each collective. `keys` are group, instance and occurrence."""
    group_key, instance_key, occurrence = (column.astype(np.int64) for column in keys)
    ident = mix(*keys)
    return Entries(
        group_key,
        instance_key + occurrence,  # one or the other counts up as a job goes on
        origin[0].astype(np.int64),
        origin[1].astype(np.int64),
        np.ones(len(seq), np.int64),
        opens_turn.astype(np.int64),
        mix(ident, ident),
        mix(ident, shape_hash, group_size, ident),
        seq.astype(np.int64),
        seq.astype(np.int64),
    )


def mix(*columns: Array) -> Array:
    """A 64-bit hash of each row."""
    hashes: Array = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = (hashes + column.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def hash_shapes(dims: Array, ndim: Array, start: Array) -> Array:
    axis = np.arange(len(dims)) - np.repeat(start, ndim)
    sums = np.cumsum(np.append(np.uint64(0), mix(dims, axis)), dtype=np.uint64)
    hashes: Array = sums[start + ndim] - sums[start]
    return hashes
