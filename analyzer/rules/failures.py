"""Findings where a rank raised or died, and no collective mismatched."""

from collections.abc import Iterator

from ...recorder.format.definitions import Stack
from .. import wording
from ..analysis import symptoms
from ..analysis.deaths import SIGNALS, Death, Manner, first_deaths
from ..analysis.evidence import Evidence
from ..analysis.folding import fold, ranks_of
from ..analysis.symptoms import Symptom
from ..model.trace import Error, Trace
from ..report import Finding, Side, Verdict
from ..sides import waiting_side, who
from ..tensorflow import fixes
from . import stalls, summaries

ERROR_KINDS = ("local_error", "same_error_everywhere", "keras3_fit")
_KERAS_LOOPS = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch")


def failure_before_any_stall(evidence: Evidence) -> Iterator[Finding]:
    """Killing a hung job is not why it failed."""
    deaths = first_deaths(evidence)
    if not deaths:
        return
    hung_us = stalls.hung_since(evidence)
    is_own_error = deaths[0].manner == Manner.ERROR and not deaths[0].trace.joined
    if hung_us is None or is_own_error or min(death.time_us for death in deaths) < hung_us:
        yield _explain(evidence, deaths)


def any_failure(evidence: Evidence) -> Iterator[Finding]:
    if deaths := first_deaths(evidence):
        yield _explain(evidence, deaths)
        return
    aborted = [(t, error) for t in evidence.traces if (error := symptoms.first_from_peers(t))]
    if not aborted:
        return
    mismatched = [pair for pair in aborted if symptoms.classify(pair[1]) == Symptom.MISMATCH]
    traces, error = [trace for trace, _ in mismatched or aborted], (mismatched or aborted)[0][1]
    lost = () if mismatched else _lost_unseen(evidence, aborted)
    if mismatched:
        kind, headline = "unseen_mismatch", "TensorFlow reported a mismatch"
        summary = (
            f"{who(traces)} failed with a mismatch that is not among the recorded collectives."
        )
        fix = "the cause is in a rank or a collective that was not seen. The notes say which."
    elif lost:
        kind, headline = (
            "peer_lost",
            wording.sentence(f"contact with {wording.ranks(lost)} was lost"),
        )
        summary = (
            f"{wording.ranks(lost)} stopped answering. {wording.verb(lost, 'Its', 'Their')} last "
            "records are missing, so the traces can't tell why."
        )
        fix = (
            "read that worker's log, or its pod's status: an eviction, the out-of-memory killer "
            "or the network. If it exited normally, it ran fewer collectives than its peers."
        )
    else:
        kind, headline = "peer_lost", "A worker was lost"
        summary = f"{who(traces)} lost contact with a peer, and these traces do not show why."
        fix = (
            "read the log of the task that the error names, and check the network between the "
            "hosts. A worker that finishes while others still need it looks like this too."
        )
    side = Side(ranks_of(traces), state=_error_text(error), stack=error.stack)
    yield Finding(kind, Verdict.FAILED, headline, wording.sentence(summary), fix, (side,), lost)


def _lost_unseen(evidence: Evidence, aborted: list[tuple[Trace, Error]]) -> tuple[int, ...]:
    """Whom the first complaint names, if their traces are missing or were shipped too early.

    Later complaints also name the ranks that the first loss brought down.
    """
    trace, error = min(aborted, key=lambda pair: evidence.clocks.at(pair[0], pair[1].time_us))
    unseen = {*evidence.job.missing_ranks, *(t.rank for t in evidence.outdated if not t.has_ended)}
    return tuple(sorted(symptoms.ranks_named_lost(trace, error) & unseen))


def _explain(evidence: Evidence, deaths: list[Death]) -> Finding:
    sorts = fold(deaths, _sort)
    first = sorts[0]
    dead = [death.trace for death in first]
    is_everyone = len(dead) == len(evidence.traces) > 1 and not evidence.job.missing_ranks
    kind, summary, fix = _cause(first[0], who(dead), is_everyone)
    sides = [
        Side(ranks_of(d.trace for d in s), state=_state(s[0]), stack=_stack(s[0])) for s in sorts
    ]
    fallen = {death.trace for death in deaths}
    wait = next((w for w in evidence.waits if any(t not in fallen for t, _ in w.waiting)), None)
    if wait:
        sides.append(waiting_side(wait, "left waiting here"))
    elif joining := [t for t in evidence.traces if t.is_joining and t not in fallen]:
        stack = joining[0].strategy.stack if joining[0].strategy else ()
        sides.append(Side(ranks_of(joining), state="left waiting to form the cluster", stack=stack))
    details = [summaries.no_mismatch(evidence)]
    if victims := [t for t in evidence.traces if t not in fallen and symptoms.first_from_peers(t)]:
        details[0] += f" The abort or heartbeat error on {who(victims)} only follows from this."
    if first[0].manner == Manner.STOPPED and (stuck := stalls.longest_wait(evidence)):
        details.append(stuck)
    subject = "every rank" if is_everyone else who(dead)
    verb = {Manner.ERROR: "failed", Manner.STATUS: "failed", Manner.STOPPED: "stopped"}
    headline = f"{subject} {verb.get(first[0].manner, 'died')}"
    return Finding(
        kind,
        Verdict.FAILED,
        wording.sentence(headline + ("" if len(dead) == len(evidence.traces) else " first")),
        wording.sentence(summary),
        fix,
        tuple(sides),
        () if is_everyone else ranks_of(dead),
        wait.row.group_key if wait else None,
        wait.row.instance_key if wait else None,
        wait.row.occurrence if wait else None,
        details=tuple(details),
    )


def _sort(death: Death) -> object:
    error = death.error if death.manner == Manner.ERROR else None
    return (error.type, wording.cite(error.stack)) if error else _state(death)


def _cause(death: Death, subject: str, is_everyone: bool) -> tuple[str, str, str]:
    """The kind, the summary and the fix."""
    error, trace = death.error, death.trace
    if death.manner == Manner.ERROR and error:
        raised = f"{error.type} at {wording.cite(error.stack)}"
        if _is_keras3_loop(death, error):
            return (
                "keras3_fit",
                "Keras 3's training loop does not work with MultiWorkerMirroredStrategy: "
                f"{raised}.",
                "pip install tf_keras, and write `import tf_keras as keras`. Keras 3 layers also "
                "work in a custom loop.",
            )
        if fixes.STRATEGY_TOO_LATE in error.message:
            summary = f"{subject} built the strategy after TensorFlow had started: {raised}."
            return "local_error", summary, fixes.BUILD_STRATEGY_FIRST
        if is_everyone:
            fix = "this is an ordinary error, not a distributed one. One worker should show it too."
            return "same_error_everywhere", f"Every rank raised the same {raised}.", fix
        when = "" if trace.strategy else ", before it built the strategy"
        fix = "fix this error first. Look at what differs on that worker: its data, files or host."
        return "local_error", f"{subject} raised {raised}{when}.", fix
    if death.manner == Manner.STATUS:
        fix = "that worker's log should say why it exited."
        return "exit_status", f"{subject} {_state(death)}.", fix
    if death.manner == Manner.SILENCE:
        return (
            "killed",
            f"{subject} stopped without a word, as a process does when it is killed.",
            "look for the out-of-memory killer (dmesg, or OOMKilled in the pod's status), a "
            "preemption, or a host that went down.",
        )
    name = SIGNALS.get(death.signal, f"signal {death.signal}")
    if death.manner == Manner.CRASH:
        fix = "read that worker's log. PYTHONFAULTHANDLER=1 prints the line that it crashed at."
        return "killed", f"{subject} crashed with {name}.", fix
    fix = "the signal came from outside: a person, a scheduler's time limit or a preemption."
    return (
        "killed",
        f"{'Every rank was' if is_everyone else subject + ' was'} stopped by {name}.",
        fix,
    )


def _is_keras3_loop(death: Death, error: Error) -> bool:
    in_loop = any(
        frame.file.startswith("keras/src/backend/tensorflow/") and frame.function in _KERAS_LOOPS
        for frame in error.stack
    )
    is_keras3 = death.trace.process.versions.get("keras", "").startswith("3")
    # Keras filters its own frames out of a traceback.
    calls_loop = any(f".{name}(" in frame.source for frame in error.stack for name in _KERAS_LOOPS)
    is_known_error = "PerReplica" in error.message or "Invalid reduction dimension" in error.message
    return is_keras3 and (in_loop or calls_loop) and is_known_error


def _state(death: Death) -> str:
    if death.manner == Manner.ERROR and death.error:
        return _error_text(death.error)
    if death.manner == Manner.STATUS and death.trace.exit:
        return f"exited with status {death.trace.exit.status}"
    how = SIGNALS.get(death.signal, f"signal {death.signal}") if death.signal else "fell silent"
    return how + (
        "" if death.error or not len(death.trace.instances) else "; its last collective was"
    )


def _stack(death: Death) -> Stack:
    trace = death.trace
    if death.error:
        return death.error.stack
    if death.manner == Manner.STATUS and trace.exit:
        return trace.exit.stack
    rows = trace.instances
    return rows[len(rows) - 1].origin.stack if len(rows) else ()


def _error_text(error: Error) -> str:
    return f"{error.type}: {wording.shorten(symptoms.first_line(error), 200)}".removesuffix(": ")
