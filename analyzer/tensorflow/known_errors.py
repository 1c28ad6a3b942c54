"""The one table of TensorFlow's error messages, for logs and traces alike."""

import enum
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

from . import decoding


class Symptom(enum.Enum):
    """What an error says of the rank that raised it."""

    LOCAL = enum.auto()  # the rank's own
    MISMATCH = enum.auto()  # TensorFlow paired collectives that do not fit
    TIMEOUT = enum.auto()
    PEER_LOST = enum.auto()
    RELAYED = enum.auto()  # an abort that passes on some other failure
    INTERRUPTED = enum.auto()


class Sort(enum.IntEnum):
    """Causes come before what follows from them."""

    MISMATCH = 0
    SETUP = 1
    OTHER_FAILURE = 2
    CONSEQUENCE = 3


@dataclass(frozen=True, eq=False)
class KnownError:
    title: str
    symptom: Symptom
    sort: Sort
    # Every line of a log is searched for each, which is quick if it starts with plain text.
    patterns: tuple[str, ...]
    text: str | Callable[[re.Match[str]], str]
    help: str = ""
    # An input pipeline's own connections fail in the same words. So in a trace, where the whole
    # message is at hand, it counts only if it also speaks of the cluster.
    is_ambiguous: bool = False

    @functools.cached_property
    def expressions(self) -> tuple[re.Pattern[str], ...]:
        return tuple(map(re.compile, self.patterns))

    def describe(self, found: re.Match[str]) -> str:
        return self.text if isinstance(self.text, str) else self.text(found)


_N = r"(\d{1,18})"
_SHAPE = r"(\[[\d,? ]*\])"
_SAME_COLLECTIVES = (
    "some worker ran a collective that the others did not, or in another order, perhaps well "
    "before this one. Look for chief-only saves, metric reads or variables, and uneven shards."
)
_FIND_THE_FIRST = "read the end of the log of the worker that stopped first."

STRATEGY_TOO_LATE = KnownError(
    "The strategy was built too late",
    Symptom.LOCAL,
    Sort.SETUP,
    ("Collective ops must be configured at program startup",),
    "This process had already run a TensorFlow op, and can no longer join a cluster.",
    "build the strategy before any tensor, variable, dataset or model, also those that an "
    "import makes.",
)

# The first that matches explains a message.
KNOWN_ERRORS = (
    KnownError(
        "Workers paired tensors of different sizes",
        Symptom.MISMATCH,
        Sort.MISMATCH,
        (
            rf"RecvBufResponse returned {_N} bytes,? (?:where to_tensor )?expected:? {_N}",
            "RecvBufResponse returned",
            "Tensor Size Mismatch",
        ),
        decoding.wrong_bytes,
        _SAME_COLLECTIVES,
    ),
    KnownError(
        "Workers paired different collectives",
        Symptom.MISMATCH,
        Sort.MISMATCH,
        (
            rf"Collective instance {_N} expected type {_N} and data_type {_N} but got type {_N} "
            rf"and data_type {_N}",
            rf"Collective instance {_N} expected",
        ),
        decoding.wrong_type,
        _SAME_COLLECTIVES,
    ),
    KnownError(
        "Workers paired tensors of different shapes",
        Symptom.MISMATCH,
        Sort.MISMATCH,
        (
            rf"Shape mismatch in the collective instance {_N}"
            rf"(?:.{{0,200}}?expected shape {_SHAPE}.{{0,80}}?expected shape {_SHAPE})?",
        ),
        decoding.wrong_shape,
        _SAME_COLLECTIVES + " Or the workers' variables or batches differ in size.",
    ),
    KnownError(
        "Workers gathered tensors of different shapes",
        Symptom.MISMATCH,
        Sort.MISMATCH,
        ("Inconsistent output shapes",),
        "A gather needs the same shape from every worker.",
        "pad the tensors to one shape, or use strategy.gather, which takes unequal lengths.",
    ),
    KnownError(
        "A broadcast had no sender, or two",
        Symptom.MISMATCH,
        Sort.MISMATCH,
        (r"Instance \d+ found no source", "already has source"),
        "Creating a variable is a broadcast, which exactly one worker must send.",
        "create the same variables on every worker, and give each a task index of its own.",
    ),
    KnownError(
        "Workers disagree about the group size",
        Symptom.MISMATCH,
        Sort.SETUP,
        (
            rf"is joining a group with size ?{_N}, but that group has size {_N}",
            rf"has group_size {_N} and group_key ?\d+ but that group has size {_N}",
            "Collective Op .* has group_size",
            "but that group has size",
        ),
        decoding.wrong_group,
        "give every worker the same TF_CONFIG cluster and the same number of devices.",
    ),
    KnownError(
        "A collective was built for a group size of one",
        Symptom.LOCAL,
        Sort.SETUP,
        (
            r"group_size\W{0,2} to \w+ must be at least 2",
            r"num_workers`? \* len\(`?input_tensors`?\)`? must be 2 or greater",
        ),
        "This process believes that it is the only worker, or has the only device. No "
        "collective mismatched.",
        "set TF_CONFIG, with every worker in it, before the strategy is built. For one "
        "process, use MirroredStrategy or no strategy.",
    ),
    STRATEGY_TOO_LATE,
    KnownError(
        "gRPC is going through an HTTP proxy",
        Symptom.PEER_LOST,
        Sort.SETUP,
        (
            r"HTTP proxy (?:returned response code \d+|handshake)",
            r"Connecting to server \S+ via HTTP proxy",
            r"http_proxy(?:_mapper)?\.cc",
            r"[Hh]ttp ?[Pp]roxy.{0,60}(?:failed|error)",
        ),
        "gRPC obeys grpc_proxy, https_proxy and http_proxy, also between workers.",
        "unset them for the job, or add the workers' hosts to no_proxy.",
        is_ambiguous=True,
    ),
    KnownError(
        "An op could not be placed; this is not a collective mismatch",
        Symptom.LOCAL,
        Sort.OTHER_FAILURE,
        ("Cannot place the graph.{0,160}",),
        "The graph ties a variable or a dataset to two devices that cannot be the same.",
        "create the model and its optimizer inside strategy.scope(), and look at the "
        "devices and nodes that the message names.",
    ),
    KnownError(
        "A collective timed out",
        Symptom.TIMEOUT,
        Sort.CONSEQUENCE,
        ("Collective has timed out.{0,60}", "Timeout waiting for the cluster"),
        "Some worker did not reach it in time: it is stuck, slow, or in another collective.",
    ),
    KnownError(
        "Another worker stopped sending heartbeats",
        Symptom.PEER_LOST,
        Sort.CONSEQUENCE,
        (
            "stopped sending heartbeats",
            "heartbeat timeout",
            "missing heartbeats",
            "Failed to send RPC to coordination",
            "[Cc]luster check alive failed",
        ),
        "The survivors report this about 10 s after any worker exits, even normally. The "
        "worker that logs it is usually not the cause.",
        _FIND_THE_FIRST,
    ),
    KnownError(
        "The connection to another worker closed",
        Symptom.PEER_LOST,
        Sort.CONSEQUENCE,
        ("Socket closed", "Connection reset by peer"),
        "That worker exited, crashed or was killed. The worker that logs this is usually "
        "not the cause.",
        _FIND_THE_FIRST,
        is_ambiguous=True,
    ),
    KnownError(
        "Another worker cannot be reached",
        Symptom.PEER_LOST,
        Sort.CONSEQUENCE,
        ("[Ff]ailed to connect to all addr(?:esses)?",),
        "It has not started or has stopped, or its address in TF_CONFIG is wrong.",
        "check the address and port, and that no proxy variable applies to them.",
        is_ambiguous=True,
    ),
    KnownError(
        "An abort came from another worker",
        Symptom.RELAYED,
        Sort.CONSEQUENCE,
        (
            "tasks are unhealthy",
            "Error reported from /job:?",
            r"/tensorflow\.(?:Worker|Coordination)Service/",
            "CoordinationServiceError",
            "[Cc]ollective .{0,200} (?:was|is) cancel",
            "collective ops already aborted",
        ),
        "Its own log has the cause.",
    ),
    KnownError(
        "Another op failed; this is not a collective mismatch",
        Symptom.RELAYED,
        Sort.OTHER_FAILURE,
        (
            "BaseCollectiveExecutor::StartAbort(.{0,300})",
            "Collective ops is aborted by:?(.{0,300})",
        ),
        decoding.relayed,
        "fix that error, on the worker that logged it first.",
    ),
)
