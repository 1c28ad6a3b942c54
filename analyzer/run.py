"""One attempt at one job: the traces of its ranks."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tracediff.analyzer.catalog import Catalog
from tracediff.analyzer.report import Report
from tracediff.analyzer.trace import Trace

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    traces: tuple[Trace, ...]  # by rank
    catalog: Catalog
    notes: tuple[str, ...] = ()  # on files that were left out

    def __repr__(self) -> str:
        collectives = sum(len(trace.collectives) for trace in self.traces)
        return f"<Run: {len(self.traces)} traces, {collectives} collectives>"

    @property
    def ranks(self) -> list[int]:
        return [trace.rank for trace in self.traces]

    @functools.cached_property
    def missing_ranks(self) -> list[int]:
        """Ranks that the cluster names, but that no trace is from."""
        size = max((t.cluster.size for t in self.traces if t.cluster.trains), default=0)
        return sorted(set(range(size)) - set(self.ranks))

    def diagnose(self) -> Report:
        """The verdict and its findings, first cause first."""
        from tracediff.analyzer.diagnoses import diagnose

        return diagnose(self)

    def to_dataframe(self) -> "pandas.DataFrame":
        """One row for each collective that each rank began, on each of its devices."""
        from tracediff.analyzer.renderers.table import to_dataframe

        return to_dataframe(self.traces)
