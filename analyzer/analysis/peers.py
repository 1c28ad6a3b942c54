"""The ranks that share groups, compared with one another."""

import numpy as np

from ..model import stacks
from ..model.catalog import Origin
from ..model.collectives import UNFINISHED
from ..model.trace import Trace
from . import alignment
from .alignment import Comparison, Lane, Mismatch


class Peers:
    """The lanes of one set of peers, each held against the longest."""

    def __init__(self, lanes: list[Lane]) -> None:
        self.lanes = lanes
        self.reference = alignment.longest(lanes)
        self.substitutions: dict[object, tuple[Origin, Origin, list[int]]] = {}
        self.behind: list[Trace] = []  # lack an instance that another rank finished
        found: set[Mismatch] = set()
        finished = self.reference.rows.duration_us != UNFINISHED
        for lane in lanes:
            if lane is self.reference:
                continue
            comparison = Comparison(self.reference, lane)
            found.update(comparison.mismatches())
            for a, b in comparison.substitutions:
                key = stacks.own_line(a.stack), stacks.own_line(b.stack)
                self.substitutions.setdefault(key, (a, b, []))[2].append(lane.trace.rank)
            reached = np.flatnonzero(comparison.partner >= 0).max(initial=-1)
            if finished[reached + 1 :].any():
                self.behind.append(lane.trace)
        self.mismatches = sorted(found)
