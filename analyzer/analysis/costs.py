"""Where a run's bytes and waiting went.

Clocks differ between hosts, so waiting comes from each rank's own durations: the last rank to
arrive waits for nobody, and whatever another rank spent beyond that was spent waiting.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..model import stacks
from ..model.catalog import Array, Origin
from ..model.collectives import match
from ..model.trace import Trace

_NOTABLE_US = 50_000


@dataclass(frozen=True)
class Cost:
    subject: int | Origin  # a rank, or a call site
    bytes: float
    waiting_us: float


@dataclass(frozen=True, eq=False)
class Costs:
    by_site: tuple[Cost, ...]  # for an average rank
    by_rank: tuple[Cost, ...]  # in the order of the traces
    straggler: int | None  # the rank that the others mostly waited for
    reference: Trace
    quickest_us: Array  # for each of the reference's instances


def measure(traces: Sequence[Trace]) -> Costs:
    reference = max(traces, key=lambda trace: len(trace.instances))
    idents = reference.instances.ident
    never = np.iinfo(np.int64).max
    quickest = np.full(len(idents) + 1, never)
    for trace in traces:
        rows, where = trace.instances, match(trace.instances.ident, idents)
        durations = np.where(rows.duration_us >= 0, rows.duration_us.astype(np.int64), never)
        quickest[where] = np.minimum(quickest[where], durations)
    quickest[-1] = never  # where the rows that the reference lacks went
    origins = reference.instances.catalog.origins[:]
    site_bytes, site_waiting = np.zeros(len(origins)), np.zeros(len(origins))
    by_rank = []
    for trace in traces:
        rows = trace.instances
        waiting = (rows.duration_us.clip(0) - quickest[match(rows.ident, idents)]).clip(0)
        first_open = rows.unfinished[:1]
        waiting[first_open] = trace.last_seen_us - rows.begin_us[first_open]
        sizes = rows.bytes
        site_bytes += np.bincount(rows.origin, sizes, len(origins))
        site_waiting += np.bincount(rows.origin, waiting, len(origins))
        by_rank.append(Cost(trace.rank, float(sizes.sum()), float(waiting.sum())))
    totals: dict[object, Array] = {}
    examples: dict[object, Origin] = {}
    for index in np.flatnonzero(site_bytes + site_waiting).tolist():
        origin = origins[index]
        names = origin.label.purpose, tuple(member.name for member in origin.label.members)
        what = "create" if origin.label.purpose == "create" else (names, origin.site.op)
        site = stacks.own_line(origin.stack), what
        examples.setdefault(site, origin)
        totals[site] = totals.get(site, 0) + np.array([site_bytes[index], site_waiting[index]])
    by_site = tuple(
        Cost(examples[site], *(total / len(traces)).tolist()) for site, total in totals.items()
    )
    return Costs(by_site, tuple(by_rank), _straggler(traces, by_rank), reference, quickest[:-1])


def _straggler(traces: Sequence[Trace], by_rank: Sequence[Cost]) -> int | None:
    order = sorted(range(len(traces)), key=lambda index: by_rank[index].waiting_us)
    least, *others = (by_rank[index].waiting_us for index in order)
    stands_out = bool(others) and others[0] > max(2 * least, _NOTABLE_US)
    return traces[order[0]].rank if stands_out else None
