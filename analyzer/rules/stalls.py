"""Findings where ranks wait for one that is alive and does not come."""

from collections.abc import Iterator

from ...recorder.format import wire
from ...recorder.format.definitions import Owner, Stack
from .. import wording
from ..analysis import symptoms
from ..analysis.evidence import Evidence
from ..analysis.folding import fold, ranks_of
from ..analysis.waiting import Wait
from ..model import stacks
from ..model.trace import Trace
from ..report import Finding, Side, Verdict
from ..sides import waiting_side, who
from . import summaries


def hung_since(evidence: Evidence) -> int | None:
    """When a waiter first called its wait too long, if the others were alive then."""
    if found := _stalled_wait(evidence):
        return found[1]
    times = [
        evidence.clocks.at(trace, since)
        for trace in evidence.traces
        if trace.is_joining
        and trace.strategy
        and (since := symptoms.stuck_since(trace, trace.strategy)) is not None
    ]
    return min(times, default=None)


def unanswered_wait(evidence: Evidence) -> Iterator[Finding]:
    found = _stalled_wait(evidence)
    if found is None:
        return
    wait, row = found[0], found[0].row
    waiters = [trace for trace, _ in wait.waiting]
    waited = wording.duration(_waited_us(wait))
    sides = [waiting_side(wait, f"waited {waited} here")]
    # A rank that is itself waiting for a third is not the one to look at.
    absent = [t for t in wait.absent if not len(t.instances.unfinished)] or wait.absent
    for alike in fold(absent, lambda trace: stacks.place_of(_whereabouts(trace))):
        stack = _whereabouts(alike[0])
        sides.append(Side(ranks_of(alike), state=_doing(alike[0], stack), stack=stack))
    if absent:
        stack, is_are = sides[1].stack, wording.verb(absent, "is", "are")
        where = f"{is_are} at {wording.cite(stack)}" if stack else f"{is_are} alive but absent"
        kind, summary = (
            "stalled_rank",
            f"{who(waiters)} waited {waited} for {who(absent)}, which {where}.",
        )
        fix = (
            f"look at what {who(absent)} {is_are} doing: an input pipeline, a lock or a file "
            "system "
            "is the usual cause. If it is only slow, this clears when it catches up."
        )
    else:
        kind = "stalled_collective"
        summary = f"Every rank began the same collective, and none finished it in {waited}."
        fix = (
            "the ranks agree, so look at the network between the hosts, and at NCCL's log if used."
        )
    yield Finding(
        kind,
        Verdict.STALLED,
        f"The job hangs (group {row.group_key}, instance {row.instance_key})",
        wording.sentence(summary),
        fix,
        tuple(sides),
        ranks_of(absent),
        row.group_key,
        row.instance_key,
        row.occurrence,
        details=(summaries.no_mismatch(evidence), *_other_threads(absent), *_hint(wait)),
    )


def longest_wait(evidence: Evidence) -> str | None:
    """For a job that was stopped, or is still running, before any rank called it a stall."""
    for wait in evidence.waits[:1]:
        if (waited := _waited_us(wait)) >= 2_000_000:
            absent = [*ranks_of(wait.absent), *evidence.job.missing_ranks]
            whom = f" for {wording.ranks(absent)}" if absent else ""
            return wording.sentence(
                f"{who(t for t, _ in wait.waiting)} had waited {wording.duration(waited)}{whom} "
                f"at instance {wait.row.instance_key}, {wording.cite(wait.row.origin.stack)}."
            )
    return None


def _stalled_wait(evidence: Evidence) -> tuple[Wait, int] | None:
    clocks = evidence.clocks
    for wait in evidence.waits:
        stuck = [
            (clocks.at(trace, since), clocks.at(trace, row.begin_us))
            for trace, row in wait.waiting
            if (since := symptoms.stuck_since(trace, row)) is not None
        ]
        if not stuck:
            continue
        if not wait.absent:
            if len(stuck) == len(wait.waiting) and not evidence.job.missing_ranks:
                return wait, max(stuck)[0]
            continue
        since, began = min(stuck)
        # The last heartbeat before that moment may be a little older than it.
        gap = int((wire.heartbeat_interval((since - began) / 1e6) + 2) * 1e6)
        alive_at = max(since - gap, (began + since) // 2)
        if all(_was_alive(evidence, trace, alive_at) for trace in wait.absent):
            return wait, alive_at
    return None


def _was_alive(evidence: Evidence, trace: Trace, time_us: int) -> bool:
    ending = trace.fatal_error or trace.exit
    until = ending.time_us if ending else trace.last_seen_us
    return trace not in evidence.outdated and evidence.clocks.at(trace, until) >= time_us


def _waited_us(wait: Wait) -> int:
    def until(trace: Trace) -> int:
        error = symptoms.first_from_peers(trace)
        return error.time_us if error else trace.last_seen_us

    return max(until(trace) - row.begin_us for trace, row in wait.waiting)


def _whereabouts(trace: Trace) -> Stack:
    stalls = trace.stalls_after(int(trace.instances.seq.max(initial=0)))
    threads = stalls[-1].threads if stalls else ()
    fatal = trace.fatal_error
    return next((t.stack for t in threads if t.trains), fatal.stack if fatal else ())


def _doing(trace: Trace, stack: Stack) -> str:
    if stack and stack[-1].function == "quick_execute":
        return "never began it; is running another TensorFlow op, or waiting for its input"
    if stack:
        return f"never began it; is in {stack[-1].function} ({wording.location(stack[-1])})"
    if trace.python_blocked:
        return "never began it; in a call that holds Python's GIL, so its stack is unknown"
    return "never began it; its stack is not recorded yet"


def _other_threads(absent: list[Trace]) -> Iterator[str]:
    """The training thread may itself be waiting for a generator or a loader thread."""
    for trace in absent[:1]:
        threads = trace.stalls[-1].threads if trace.stalls else ()
        others = [
            t for t in threads if not t.trains and any(f.owner == Owner.USER for f in t.stack)
        ]
        for alike in fold(others, lambda thread: wording.cite(thread.stack))[:3]:
            frame = alike[0].stack[stacks.own_frames(alike[0].stack)[-1]]
            yield (
                f"Another thread of rank {trace.rank} is at {wording.location(frame)} in "
                f"{frame.function}: {frame.source}"
            )


def _hint(wait: Wait) -> Iterator[str]:
    if wait.absent and wait.row.origin.site.in_branch:
        yield "This collective is inside a tf.cond, which the absent rank may have passed by."
