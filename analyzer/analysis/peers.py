"""The ranks that share groups, compared with one another."""

from collections.abc import Sequence

import numpy as np

from ..model import stacks
from ..model.catalog import Origin
from ..model.collectives import UNFINISHED
from ..model.groups import Group
from ..model.trace import Trace
from . import alignment
from .alignment import Comparison, Lane, Mismatch
from .folding import fold


class Peers:
    """The lanes of one set of peers, each held against the longest."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = {group.key: group for group in groups}
        self.lanes = lanes = [_lane(trace, list(self.groups)) for trace in groups[0].members]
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


def compare_peers(groups: Sequence[Group]) -> list[Peers]:
    """Groups with the same members are compared together. Those within one process are not."""
    shared = (group for group in groups if not group.is_local)
    return [Peers(alike) for alike in fold(shared, lambda group: group.members)]


def _lane(trace: Trace, groups: list[int]) -> Lane:
    inside = np.isin(trace.instances.group_key, groups)
    return Lane(trace, trace.instances if inside.all() else trace.instances.take(inside))
