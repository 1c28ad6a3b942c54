"""What several diagnoses need to know, worked out once."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import numpy as np

from tracediff.analyzer import alignment, symptoms, wording
from tracediff.analyzer.alignment import Comparison, Lane, Mismatch
from tracediff.analyzer.catalog import Origin
from tracediff.analyzer.clocks import Clocks
from tracediff.analyzer.collectives import UNFINISHED, Collective
from tracediff.analyzer.report import Side
from tracediff.analyzer.run import Run
from tracediff.analyzer.symptoms import Symptom
from tracediff.analyzer.trace import Trace

T = TypeVar("T")
_COMPARED = ("op", "dtype", "shape", "bytes", "reduction", "group_size", "label", "members")


class Group:
    """The lanes of one set of peers, each held against the longest."""

    def __init__(self, lanes: list[Lane]) -> None:
        self.lanes = lanes
        self.reference = alignment.longest(lanes)
        self.substitutions: dict[tuple[str, str], tuple[Origin, Origin, list[int]]] = {}
        self.behind: list[Trace] = []  # lack an instance that another rank finished
        found: set[Mismatch] = set()
        finished = self.reference.rows.duration_us != UNFINISHED
        for lane in lanes:
            if lane is self.reference:
                continue
            comparison = Comparison(self.reference, lane)
            found.update(comparison.mismatches())
            for a, b in comparison.substitutions:
                key = wording.cite(a.stack), wording.cite(b.stack)
                self.substitutions.setdefault(key, (a, b, []))[2].append(lane.trace.rank)
            reached = np.flatnonzero(comparison.partner >= 0).max(initial=-1)
            if finished[reached + 1 :].any():
                self.behind.append(lane.trace)
        self.mismatches = sorted(found)


class Wait:
    """An instance that some ranks began and none finished."""

    def __init__(self, group: Group, ident: int) -> None:
        self.waiting: list[tuple[Trace, Collective]] = []
        self.absent: list[Trace] = []
        for lane in group.lanes:
            index = lane.rows.find(ident)
            if index is None:
                self.absent.append(lane.trace)
            else:
                self.waiting.append((lane.trace, lane.rows[index]))
        self.row = self.waiting[0][1]

    @property
    def is_answered(self) -> bool:
        return any(row.duration_us is not None for _, row in self.waiting)

    def side(self, state: str | None = None) -> Side:
        return side_of([trace for trace, _ in self.waiting], self.row, state)


class Evidence:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.traces = run.traces

    @functools.cached_property
    def groups(self) -> list[Group]:
        return [Group(lanes) for lanes in alignment.lanes_by_membership(self.traces)]

    @functools.cached_property
    def clocks(self) -> Clocks:
        return Clocks(self.traces)

    @functools.cached_property
    def waits(self) -> list[Wait]:
        """Unanswered instances, those that some rank never began first."""
        waits = []
        for group in self.groups:
            firsts = {
                int(lane.rows.ident[index]): (int(lane.rows.step[index]), index)
                for lane in group.lanes
                for index in lane.rows.unfinished[:4].tolist()
            }
            waits += [Wait(group, ident) for ident in sorted(firsts, key=firsts.__getitem__)[:16]]
        return sorted((w for w in waits if not w.is_answered), key=lambda wait: not wait.absent)

    @functools.cached_property
    def witnesses(self) -> list[tuple[Trace, int | None, bool]]:
        """A few ranks that another's death would show on, the longest-lived first.

        Each comes with when it heard that a peer was lost, and whether it was left waiting.
        """
        found = []
        for trace in self.traces:
            lost = symptoms.first_of(trace, Symptom.PEER_LOST, Symptom.RELAYED)
            is_affected = bool(len(trace.instances.unfinished)) or trace.is_joining
            if lost or is_affected or (trace.exit and trace.exit.signal):
                heard_us = self.clocks.at(trace, lost.time_us) if lost else None
                found.append((trace, heard_us, is_affected))
        found.sort(key=lambda w: (w[1] is None, -self.clocks.last_seen(w[0])))
        return found[:8]

    @property
    def no_mismatch(self) -> str:
        """Claims no more than was seen."""
        unseen = any(trace.blind_spots or trace.stops_early for trace in self.traces)
        return f"No {'recorded ' * bool(unseen or self.run.missing_ranks)}collective mismatched."

    @functools.cached_property
    def outdated(self) -> frozenset[Trace]:
        """Traces of processes that went on past the end of their file."""
        behind = [t for group in self.groups for t in group.behind if not t.has_ended]
        return frozenset([*behind, *(t for t in self.traces if t.stops_early)])


def side_of(traces: Iterable[Trace], row: Collective, state: str | None = None) -> Side:
    site = row.origin.site
    return Side(
        ranks=ranks_of(traces),
        op=site.op,
        dtype=site.dtype,
        shape=row.shape,
        bytes=row.bytes,
        label=wording.label_text(site.label) or None,
        stack=row.origin.stack,
        reduction=site.reduction or None,
        group_size=row.group_size,
        members=wording.member_names(site.label),
        state=state,
    )


def differing_fields(sides: list[Side]) -> tuple[str, ...]:
    ran = [
        dataclasses.replace(side, op=side.op.removesuffix("_send").removesuffix("_recv"))
        for side in sides
        if side.op
    ]
    return tuple(name for name in _COMPARED if len({getattr(side, name) for side in ran}) > 1)


def ranks_of(traces: Iterable[Trace]) -> tuple[int, ...]:
    return tuple(sorted({trace.rank for trace in traces}))


def who(traces: Iterable[Trace]) -> str:
    return wording.ranks(ranks_of(traces))


def fold(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Items that are alike, in the order in which each sort first appears."""
    alike: dict[Hashable, list[T]] = {}
    for item in items:
        alike.setdefault(key(item), []).append(item)
    return list(alike.values())


def minority(sides: list[tuple[int, ...]], unknown: int = 0) -> tuple[int, ...]:
    """The ranks outside the largest side, if it is the largest whatever `unknown` ranks did."""
    largest, *others = sorted(sides, key=len, reverse=True)
    if not others or len(largest) <= len(others[0]) + unknown:
        return ()
    return tuple(sorted({rank for side in others for rank in side}))
