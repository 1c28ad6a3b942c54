"""Which training step a collective belongs to."""

import numpy as np

from ..model.catalog import Array
from ..model.collectives import Collective
from ..model.trace import Trace

_GRADIENTS = ("gradients", "sparse")


def step_of(trace: Trace, row: Collective) -> int | None:
    """From 1. None between steps, and where the size cap dropped some of the earlier ones."""
    rows = trace.instances
    if trace.dropped and row.seq > trace.dropped[0]:
        return None
    origins = rows.catalog.origins[:]
    trains = np.array([origin.label.purpose in _GRADIENTS for origin in origins], bool)
    if not row.origin.function:  # in eager training, each round repeats the same collectives
        if row.origin.label.purpose not in _GRADIENTS:
            return None
        same = np.array([origin is row.origin for origin in origins], bool)
        return int(np.count_nonzero(same[rows.origin] & (rows.seq < row.seq))) + 1
    in_function = np.array([origin.function == row.origin.function for origin in origins], bool)
    reduces = (trains & in_function)[rows.origin]
    if not reduces.any():
        return None
    turns: Array = rows.step[reduces].astype(np.int64) * 2**32 + rows.occurrence[reduces]
    return len(np.unique(turns[turns < row.step * 2**32 + row.occurrence])) + 1
