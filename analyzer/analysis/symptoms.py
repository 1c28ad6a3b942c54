"""Telling a rank's own error from the ones that another rank's trouble caused on it."""

import dataclasses
import enum
import re

from ..model.collectives import Collective
from ..model.trace import Error, Fate, Strategy, Trace


class Symptom(enum.Enum):
    LOCAL = enum.auto()  # the rank's own
    MISMATCH = enum.auto()  # TensorFlow paired collectives that do not fit
    TIMEOUT = enum.auto()
    PEER_LOST = enum.auto()
    RELAYED = enum.auto()  # an abort that passes on some other failure
    INTERRUPTED = enum.auto()


_PATTERNS = (
    (
        Symptom.MISMATCH,
        r"RecvBufResponse returned|Shape mismatch in the collective|Collective instance \d+ "
        r"expected|Tensor Size Mismatch|Inconsistent output shapes|Collective Op .* has group_size"
        r"|but that group has size|Instance \d+ found no source|already has source",
    ),
    (Symptom.TIMEOUT, r"Collective has timed out|Timeout waiting for the cluster"),
    (
        Symptom.PEER_LOST,
        r"stopped sending heartbeats|Failed to send RPC to coordination|heartbeat timeout|cluster "
        r"check alive failed|Connection reset"
        r" by peer.*(?:[Cc]ollective|RecvBuf)|(?:Socket closed|[Ff]ailed to connect to all addr)"
        r"[\s\S]*(?:[Cc]ollective|RecvBuf|Coordination|CompleteInstance|CompleteGroup)",
    ),
    (
        Symptom.RELAYED,
        r"Collective ops is aborted by|CoordinationService|[Cc]oordination service"
        r"|Error reported from /job:|/tensorflow\.WorkerService/|[Cc]ollective .* (?:was|is) cancel"
        r"|collective ops already aborted",
    ),
)
_TASK = r"/job:([\w-]+)/replica:\d+/task:(\d{1,9})"
_LOST_TASKS = re.compile(
    rf"stopped sending heartbeats\):(?:\s+{_TASK})+|remote target {_TASK} .*\s+:UNAVAILABLE"
)
_CONNECTION_ERRORS = ("UnavailableError", "AbortedError", "CancelledError")
_CLEAN_UP = 32  # collectives that an except or finally block may get through
_END_OF_DATA = ("OutOfRangeError", "StopIteration")


def classify(error: Error) -> Symptom:
    if error.type == "KeyboardInterrupt":
        return Symptom.INTERRUPTED
    for symptom, pattern in _PATTERNS:
        if re.search(pattern, error.message):
            return symptom
    if error.type in _CONNECTION_ERRORS and "Collective" in error.message:
        return Symptom.RELAYED
    return Symptom.LOCAL


def first_of(trace: Trace, *wanted: Symptom) -> Error | None:
    return next((error for error in trace.errors if classify(error) in wanted), None)


def first_from_peers(trace: Trace) -> Error | None:
    return first_of(trace, Symptom.MISMATCH, Symptom.TIMEOUT, Symptom.PEER_LOST, Symptom.RELAYED)


def ranks_named_lost(trace: Trace, error: Error) -> set[int]:
    """The peers that TensorFlow's message says have stopped answering."""
    found = _LOST_TASKS.search(error.message)
    tasks = re.findall(_TASK, found[0]) if found else ()
    return {trace.cluster._replace(task_type=job, task_index=int(n)).rank for job, n in tasks}


def finished_untroubled(trace: Trace) -> bool:
    """Exited normally, and not by catching an abort."""
    return trace.exited_normally and first_from_peers(trace) is None


def stuck_since(trace: Trace, wait: Collective | Strategy) -> int | None:
    """When a wait, by the rank's own record, had become too long."""
    began = wait.time_us if isinstance(wait, Strategy) else wait.begin_us
    due = began + int(trace.stall_seconds * 1e6)
    # A stall that was being written as the wait began is about the time before it.
    times = [s.time_us for s in trace.stalls_after(wait.seq) if s.time_us >= (began + due) / 2]
    times += [
        e.time_us for e in trace.errors if e.seq > wait.seq and classify(e) == Symptom.TIMEOUT
    ]
    # The strategy's constructor waits with the GIL held, so only the C heartbeats go on.
    times += [due] if trace.python_blocked and trace.last_seen_us >= due else []
    return min(times, default=None)


def own_fatal_error(trace: Trace) -> Error | None:
    """The rank's own error that ended it, as first recorded but with its fullest stack."""
    fatal = trace.fatal_error
    if fatal is None:
        return None
    by_number: dict[int, list[Error]] = {}
    for error in trace.errors:
        by_number.setdefault(error.number, []).append(error)
    chain = [fatal]
    while chain[-1].context in by_number and len(chain) < 8:
        chain.append(by_number[chain[-1].context][-1])
    # A caught op error aborts the collectives, and the next one fails with its text.
    chain += [
        e
        for e in trace.errors
        if e.fate == Fate.RAISED and e.message and first_line(e) in fatal.message
    ]
    firsts = sorted((by_number[error.number][0] for error in chain), key=lambda error: error.seq)
    troubled = first_from_peers(trace)
    own = [
        error
        for error in firsts
        if classify(error) == Symptom.LOCAL and not (troubled and troubled.seq < error.seq)
    ]
    if not own:
        return None
    # Of a chain, the last is what the user sees. One that the job trained on inside is not why.
    root = own[-1]
    if root.number != fatal.number and (trace.instances.seq > root.seq).sum() > _CLEAN_UP:
        return None
    fullest = max(by_number[root.number], key=lambda error: len(error.stack))
    return dataclasses.replace(fullest, seq=root.seq, time_us=root.time_us)


def caught_error(trace: Trace, after_seq: int, before_seq: float) -> Error | None:
    """The rank's last own error in a stretch, other than the end of a dataset."""
    own = (e for e in reversed(trace.errors) if after_seq < e.seq < before_seq)
    return next(
        (e for e in own if classify(e) == Symptom.LOCAL and e.type not in _END_OF_DATA), None
    )


def first_line(error: Error) -> str:
    """The line of a message that says what happened."""
    lines = [line.strip() for line in error.message.splitlines() if line.strip()]
    noise = re.compile(r"\d+ root error|\[\[|Node: |Exception encountered when calling|File \"")
    line = next((line for line in lines if not noise.match(line)), "")
    line = line.removeprefix(f"{error.type}: ")
    return re.sub(
        r"^\(\d\) \w+:\s+|\[_Derived_\]|Collective ops is aborted by: | \[Op:\S+\].*", "", line
    )
