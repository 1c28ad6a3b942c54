"""Choosing the traces that belong together: one attempt at one job."""

import bisect
import collections
from collections.abc import Sequence
from dataclasses import dataclass

from .. import wording
from ..exceptions import InputError
from ..model import stacks
from ..model.trace import Trace

# How far apart a launcher may start the workers of one attempt.
_LAUNCH_SPREAD_US = 60_000_000


@dataclass(frozen=True)
class Attempt:
    traces: tuple[Trace, ...]
    notes: tuple[str, ...]


def choose(found: Sequence[Trace], all_named: bool) -> Attempt:
    """`all_named`: the user gave each file, so leaving a needed one out would not answer them."""
    notes: list[str] = []
    traces = _without_copies(found, notes)
    if all_named and len(traces) == 1 < len(found):
        names = " and ".join(trace.name for trace in found[:2])
        raise InputError(f"{names} are the same trace, of rank {traces[0].rank}")
    traces = _without_bystanders(traces, notes)
    jobs = sorted(_jobs(traces), key=lambda job: max(t.lifetime[0] for t in job))
    latest = _latest_attempt(jobs[-1])
    others = [trace for trace in traces if trace not in latest]
    if others:
        what = "job" if len(jobs) > 1 else "attempt"
        pair = f"{others[-1].name} and {latest[0].name}"
        if any(_overlap(_span(job), _span(latest)) for job in jobs[:-1]):
            raise InputError(
                f"{pair} come from two jobs that ran at the same time, on different clusters. "
                "Give one job's files."
            )
        if all_named and len({t.rank for t in latest}) < latest[0].cluster.size:
            raise InputError(f"{pair} come from two different {what}s. Give the files of one.")
        notes.append(
            f"These traces hold more than one {what}. This is the latest attempt; "
            f"{wording.count(len(others), 'earlier trace')} left out: {_names(others)}."
        )
    latest = _without_side_processes(latest, notes)
    return Attempt(tuple(sorted(latest, key=_order)), tuple(notes))


def _order(trace: Trace) -> tuple[int, int, str, int]:
    return trace.rank, trace.process.start_unix_us, trace.process.host, trace.process.pid


def _names(traces: Sequence[Trace]) -> str:
    names = [stacks.file_name(trace.name) for trace in traces]
    if len(set(names)) < len(names):  # each job's folder has a rank0.pb
        names = ["/".join(trace.name.replace("\\", "/").split("/")[-2:]) for trace in traces]
    return wording.listing(sorted(names))


def _span(traces: Sequence[Trace]) -> tuple[int, int]:
    return min(t.lifetime[0] for t in traces), max(t.lifetime[1] for t in traces)


def _overlap(a: tuple[int, int], b: tuple[int, int]) -> bool:
    return a[0] <= b[1] and b[0] <= a[1]


def _without_copies(found: Sequence[Trace], notes: list[str]) -> list[Trace]:
    fullest: dict[object, Trace] = {}
    copies = []
    for trace in sorted(found, key=lambda t: (-t.last_seq, t.name)):
        if fullest.setdefault(_order(trace), trace) is not trace or trace in copies:
            copies.append(trace)
    if len(fullest) < len(found):
        repeated = copies or [t for t, n in collections.Counter(found).items() if n > 1]
        notes.append(f"The same trace was given twice, and counts once: {_names(repeated)}.")
    return sorted(fullest.values(), key=_order)


def _without_bystanders(traces: list[Trace], notes: list[str]) -> list[Trace]:
    workers = [trace for trace in traces if trace.cluster.trains]
    for task in sorted({t.cluster.task for t in traces if workers and not t.cluster.trains})[:3]:
        notes.append(f"Task {task} joins no collective with the workers, and is not compared.")
    return workers or traces


def _jobs(traces: list[Trace]) -> list[list[Trace]]:
    """Processes whose clusters share addresses, and those without one that ran beside them."""
    by_cluster: dict[tuple[int, str], list[Trace]] = collections.defaultdict(list)
    alone = []
    for trace in traces:
        if trace.cluster.size > 1:  # the catalog shares equal job lists
            by_cluster[id(trace.cluster.jobs), trace.process.job_id].append(trace)
        else:
            alone.append(trace)
    jobs: list[tuple[set[str], list[Trace]]] = []
    for members in by_cluster.values():
        addresses = set(members[0].cluster.workers)
        for known, job in jobs:
            if _same_job(job, members, bool(known & addresses)):
                known |= addresses
                job += members
                break
        else:
            jobs.append((addresses, members))
    groups = [job for _, job in jobs]
    for trace in sorted(alone, key=lambda t: t.lifetime):
        home = next((job for job in reversed(groups) if _belongs(trace, job)), None)
        if home is None:
            groups.append([trace])
        else:
            home.append(trace)
    return groups


def _same_job(job: list[Trace], others: list[Trace], share_addresses: bool) -> bool:
    a, b = job[0], others[0]
    concurrent = _overlap(_span(job), _span(others))
    if a.process.job_id != b.process.job_id and not concurrent:  # array jobs number each task
        return False
    if share_addresses:
        return True
    # Hosts may spell one another's addresses differently.
    ports = [[address.rpartition(":")[2] for address in t.cluster.workers] for t in (a, b)]
    complementary = not {t.rank for t in job} & {t.rank for t in others}
    return concurrent and complementary and ports[0] == ports[1]


def _belongs(trace: Trace, job: list[Trace]) -> bool:
    if _overlap(trace.lifetime, _span(job)):
        return True
    # It trained alone, but TF_CONFIG meant it for this job, in a place that nobody else took.
    meant = [c for c in trace.tf_configs if c.size > 1]
    peers = [c for t in job for c in (*t.tf_configs, t.cluster) if c.size > 1]
    return any(
        any(p.jobs is c.jobs for p in peers) and all(p.task != c.task for p in peers) for c in meant
    )


def _latest_attempt(job: list[Trace]) -> list[Trace]:
    """Clocks differ between hosts, so a rank's own restart is the main evidence."""
    by_rank: dict[int, list[Trace]] = collections.defaultdict(list)
    for trace in sorted(job, key=lambda t: t.lifetime):
        by_rank[trace.rank].append(trace)
    current: list[Trace] = []
    restarts: list[tuple[Trace, Trace]] = []
    for processes in by_rank.values():
        generation = [processes[0]]
        for trace in processes[1:]:
            if trace.cluster.size > 1 and trace.lifetime[0] > _span(generation)[1]:
                restarts.append((generation[0], trace))
                generation = []
            generation.append(trace)
        current += generation
    starts_on_host: dict[str, list[int]] = collections.defaultdict(list)
    for trace in current:
        if trace.cluster.size > 1:
            bisect.insort(starts_on_host[trace.process.host], trace.lifetime[0])
    restarted = {after for _, after in restarts}

    def is_earlier(trace: Trace) -> bool:
        start, end = trace.lifetime
        # Nobody joins a cluster before all of its processes have started.
        if trace.joined and end < max(starts_on_host[trace.process.host], default=0):
            return True
        return trace not in restarted and any(
            end < after.lifetime[0]
            and (
                _overlap(trace.lifetime, before.lifetime)
                or abs(start - before.lifetime[0])
                < min(after.lifetime[0] - start, _LAUNCH_SPREAD_US)
            )
            for before, after in restarts[-64:]
        )

    return [trace for trace in current if not is_earlier(trace)]


def _without_side_processes(traces: list[Trace], notes: list[str]) -> list[Trace]:
    """Children and launchers inherit the variables, and may fail or run TensorFlow alone."""
    members = [t for t in traces if t.cluster.size > 1 and (t.strategy or len(t.collectives))]
    taken = {trace.rank for trace in members}
    is_whole = bool(members) and len(taken) >= members[0].cluster.size
    pids = {(trace.process.host, trace.process.pid) for trace in members}

    def is_aside(trace: Trace) -> bool:
        if trace.cluster.size > 1:
            return trace.rank in taken and not trace.strategy and not len(trace.collectives)
        return is_whole or (trace.process.host, trace.process.parent_pid) in pids

    aside = [trace for trace in traces if is_aside(trace)]
    for trace in aside[:3]:
        error = trace.fatal_error
        name = _names([trace])
        ending = f" It died of {error.type} at {wording.cite(error.stack)}." if error else ""
        notes.append(f"{name} is not from one of the workers.{ending}")
    return [trace for trace in traces if trace not in aside]
