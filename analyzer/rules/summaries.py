"""The parts of a report that describe, and do not diagnose."""

from .. import wording
from ..analysis import symptoms
from ..analysis.deaths import Manner, death_of
from ..analysis.evidence import Evidence
from ..model import stacks
from ..model.trace import Trace
from ..report import RankSummary
from ..sides import who

_MOST_MISSING_LISTED = 10_000


def of_agreement(evidence: Evidence) -> str:
    counts = [len(trace.instances) for trace in evidence.traces]
    collectives = wording.count(min(counts), "collective")
    if len(counts) == 1:
        is_alone = evidence.traces[0].cluster.size < 2
        why = "It had no cluster, so there" if is_alone else "There"
        return f"It ran {collectives}. {why} is no other rank to compare with."
    if all(trace.exited_normally for trace in evidence.traces):
        if any(trace.dropped for trace in evidence.traces):
            return "Every rank exited normally, and all the collectives that they kept match."
        if min(counts) == max(counts):
            return f"Each recorded the same {collectives} and exited normally."
        return "Every rank exited normally, and all the collectives that they share match."
    return wording.sentence(
        f"{who(evidence.traces)} match on the {collectives} that all have begun."
    )


def of_ranks(evidence: Evidence) -> tuple[RankSummary, ...]:
    addresses = {id(trace.cluster.jobs): trace for trace in evidence.traces}
    workers = {key: trace.cluster.workers for key, trace in addresses.items()}
    present = [
        RankSummary(
            trace.rank,
            trace.process.host,
            _state(evidence, trace),
            len(trace.collectives),
            stacks.file_name(trace.name),
            trace.cluster.task or None,
            trace.process.pid,
            trace.process.probe,
            trace.strategy.devices or () if trace.strategy else (),
            workers[id(trace.cluster.jobs)],
            tuple(trace.process.versions.items()),
        )
        for trace in evidence.traces
    ]
    missing = evidence.job.missing_ranks[:_MOST_MISSING_LISTED]
    absent = [RankSummary(rank, None, "missing", 0) for rank in missing]
    return tuple(sorted(present + absent, key=lambda summary: summary.rank))


def _state(evidence: Evidence, trace: Trace) -> str:
    if death := death_of(evidence, trace):
        return "failed" if death.manner <= Manner.STATUS else "killed"
    if symptoms.first_from_peers(trace):
        return "aborted"
    if trace.has_ended:
        return "exited"
    if trace.stops_early:
        return "incomplete"
    return "waiting" if trace.is_joining or len(trace.instances.unfinished) else "running"


def no_mismatch(evidence: Evidence) -> str:
    """Claims no more than was seen."""
    return f"No {'recorded ' * evidence.is_partial}collective mismatched."
