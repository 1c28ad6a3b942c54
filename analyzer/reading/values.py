"""From a file's summaries and norms to Values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...recorder import trace_pb2
from ...recorder.format.definitions import SIGNED_SUMS, Entry, Layout, Phase, Role, Stack
from ..model.catalog import Array, Catalog
from ..model.values import Assignment, Summary, Values
from .columns import Inconsistent

_LARGEST = 2**53


class ValueReader:
    def __init__(self, catalog: Catalog, stack_of: Callable[[Any], Stack]) -> None:
        self.layouts: list[Layout] = []
        self.assignments: list[Assignment] = []
        self._share = catalog.share
        self._stack_of = stack_of
        self._summaries: list[Summary] = []
        self._steps: list[Array] = [np.zeros(0, np.int64)]
        self._seqs: list[Array] = [np.zeros(0, np.int64)]
        self._squares: list[Array] = [np.zeros(0, np.float32)]

    def layout(self, m: Any) -> Layout:
        def entry(e: Any) -> Entry:
            role = Role(e.role) if 0 <= e.role < len(Role) else Role.STATE
            return Entry(e.name, e.key, e.shape, e.dtype, role, e.is_mirrored, self._stack_of(e))

        return Layout(m.device, self._share(tuple(map(entry, m.entries))), max(m.parts, 1))

    def assignment(self, m: Any) -> Assignment:
        return Assignment(m.variable, self._stack_of(m), m.step, m.progress)

    def add_summary(self, m: Any, seq: int) -> None:
        if not 0 <= m.phase < len(Phase):  # from a later release
            return
        if not 0 < m.layout <= len(self.layouts) or m.step > _LARGEST:
            raise Inconsistent("a reference to nothing")
        layout, phase = self.layouts[m.layout - 1], Phase(m.phase)
        count = len(layout.entries)
        if (len(m.squares), len(m.sums)) != (count, count * SIGNED_SUMS * (phase != Phase.SENT)):
            raise Inconsistent("a summary that does not fit its layout")
        # Healthy replicas mostly have the very same numbers, which are then kept once.
        packed = self._share(_floats(m.squares).tobytes() + _floats(m.sums).tobytes())
        stack = self._stack_of(m)
        self._summaries.append(
            Summary(seq, layout, m.step, phase, m.part, m.progress, stack, packed)
        )

    def add_norms(self, norms: trace_pb2.Norms) -> None:
        if not len(norms.step) == len(norms.square) == len(norms.seq):
            raise Inconsistent("columns of unequal length")
        if norms.step:
            self._steps.append(
                np.minimum(np.asarray(norms.step, np.uint64), _LARGEST).astype(np.int64)
            )
            self._seqs.append(np.asarray(norms.seq, np.uint64).astype(np.int64))
            self._squares.append(_floats(norms.square))

    def values(self) -> Values:
        steps, first, which = np.unique(
            np.concatenate(self._steps), return_index=True, return_inverse=True
        )
        with np.errstate(all="ignore"):
            squares = np.bincount(which, np.concatenate(self._squares), len(steps))
            norms = np.sqrt(squares).astype(np.float32)
        # An accelerator's summaries reach the file a little late.
        ordered = sorted(
            self._summaries, key=lambda summary: (summary.step, summary.progress, summary.phase)
        )
        return Values(
            tuple(summary for summary in ordered if summary.phase != Phase.SENT),
            tuple(summary for summary in ordered if summary.phase == Phase.SENT),
            tuple(self.assignments),
            tuple(self.layouts),
            steps,
            norms,
            np.concatenate(self._seqs)[first],
        )


def _floats(repeated: Any) -> Array:
    return np.asarray(repeated, np.float32)
