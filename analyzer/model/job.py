"""One attempt at one job: the traces of its ranks."""

import functools
from dataclasses import dataclass

from .catalog import Catalog
from .groups import Group, find_groups
from .trace import Trace


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    traces: tuple[Trace, ...]  # by rank
    catalog: Catalog
    notes: tuple[str, ...] = ()  # on files that were left out

    @property
    def ranks(self) -> list[int]:
        return [trace.rank for trace in self.traces]

    @functools.cached_property
    def missing_ranks(self) -> list[int]:
        """Ranks that the cluster names, but that no trace is from."""
        size = max((t.cluster.size for t in self.traces if t.cluster.trains), default=0)
        return sorted(set(range(size)) - set(self.ranks))

    @functools.cached_property
    def groups(self) -> list[Group]:
        return find_groups(self.traces, self.missing_ranks)
