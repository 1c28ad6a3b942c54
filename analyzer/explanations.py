"""Decoding TensorFlow's collective errors from logs, for those who have no trace yet."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO

from . import wording
from .tensorflow.fixes import BUILD_STRATEGY_FIRST, STRATEGY_TOO_LATE

# tensorflow/core/framework/collective.h and types.proto.
_OPS = ("all_reduce", "broadcast", "all_gather", "permute", "all_to_all", "reduce_scatter")
_DTYPES = (
    *("invalid", "float32", "float64", "int32", "uint8", "int16", "int8", "string", "complex64"),
    *("int64", "bool", "qint8", "quint8", "qint32", "bfloat16", "qint16", "quint16", "uint16"),
    *("complex128", "float16", "resource", "variant", "uint32", "uint64"),
)
_ESCAPES = re.compile(r"(?:\x1b|\\x1b|\\033|\\u001b|\^\[)\[[0-9;?]*[A-Za-z]|\x00|\ufeff")
_PREFIX = re.compile(r"\s*(\([\w:.<>]+ (?:pid|rank)=[^)]*\)|\[pod/[^\]]+\]|[\w.-]+ +\|(?= ))")
_RAY_REPEATS = re.compile(r"\[repeated (\d{1,9})x across cluster\]")
_LONGEST_LINE = 20_000
_MOST_DISTINCT = 1000

MISMATCH, SETUP, OTHER_FAILURE, CONSEQUENCE = range(4)  # causes before what follows from them
_SAME_COLLECTIVES = (
    "some worker ran a collective that the others did not, or in another order, perhaps well "
    "before this one. Look for chief-only saves, metric reads or variables, and uneven shards."
)


@dataclass(frozen=True)
class Meaning:
    sort: int
    title: str
    text: str
    help: str = ""


@dataclass
class Explanation:
    meaning: Meaning
    quote: str
    where: str  # of the first occurrence
    count: int = 0
    sources: set[str] = field(default_factory=set)


def explain(logs: Iterable[tuple[str, IO[bytes]]]) -> list[Explanation]:
    """Each distinct error once, likely causes first."""
    found: dict[Meaning, Explanation] = {}
    for name, stream in logs:
        for number, line in enumerate(_lines(stream), 1):
            decoded = _decode(line) if _WORTH_A_LOOK.search(line) else None
            if decoded is None or (decoded[0] not in found and len(found) >= _MOST_DISTINCT):
                continue
            meaning, quote = decoded
            entry = found.setdefault(meaning, Explanation(meaning, quote, f"{name}:{number}"))
            repeats = _RAY_REPEATS.search(line)
            entry.count += int(repeats[1]) if repeats else 1
            if prefix := _PREFIX.match(line):
                entry.sources.add(prefix[1].strip("()[]| "))
    return sorted(found.values(), key=lambda entry: entry.meaning.sort)


def _lines(stream: IO[bytes]) -> Iterator[str]:
    buffered = io.BufferedReader(stream)  # type: ignore[type-var]
    head = buffered.peek(256)[:256]
    encoding = "utf-8"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif head.count(0) > len(head) // 3:
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    text = io.TextIOWrapper(buffered, encoding, errors="replace")
    while line := text.readline(_LONGEST_LINE):
        yield re.sub(r"[^\S\n]+", " ", _ESCAPES.sub("", line))


def _decode(line: str) -> tuple[Meaning, str] | None:
    for pattern, decode in _DECODERS:
        if found := pattern.search(line):
            return decode(found), wording.shorten(found[0].strip(), 200)
    return None


def _wrong_bytes(found: re.Match[str]) -> Meaning:
    sent, expected = int(found[1]), int(found[2])
    text = f"A peer sent {sent:,} bytes where this worker expected {expected:,}"
    if {sent, expected} == {4, 8}:
        text += ", such as one float32 against one int64 or two float32s"
    elif not sent % 4 and not expected % 4:
        text += f" ({sent // 4:,} against {expected // 4:,} values, if float32)"
    text += ". An all-reduce sends its tensor in pieces, so the tensors may be larger."
    return Meaning(MISMATCH, "Workers paired tensors of different sizes", text, _SAME_COLLECTIVES)


def _wrong_type(found: re.Match[str]) -> Meaning:
    def name(op: str, dtype: str) -> str:
        op_name = _OPS[int(op)] if int(op) < len(_OPS) else f"collective type {op}"
        return (
            f"{op_name} of {_DTYPES[int(dtype)] if int(dtype) < len(_DTYPES) else f'dtype {dtype}'}"
        )

    text = (
        f"At instance {found[1]}, one worker ran {name(*found.group(2, 3))} and another "
        f"{name(*found.group(4, 5))}."
    )
    if "1" in found.group(2, 4):
        text += " A broadcast is the creation of a variable."
    return Meaning(MISMATCH, "Workers paired different collectives", text, _SAME_COLLECTIVES)


def _wrong_shape(found: re.Match[str]) -> Meaning:
    shapes = sorted(filter(None, found.group(2, 3)))
    which = f"{shapes[0]} and {shapes[1]}" if len(shapes) == 2 else "different shapes"
    text = f"At instance {found[1]}, two workers sent tensors of {which}."
    fix = _SAME_COLLECTIVES + " Or the workers' variables or batches differ in size."
    return Meaning(MISMATCH, "Workers paired tensors of different shapes", text, fix)


def _wrong_group(found: re.Match[str]) -> Meaning:
    sizes = sorted(map(int, found.groups()))
    return Meaning(
        SETUP,
        "Workers disagree about the group size",
        f"One worker counts {sizes[0]} members and another {sizes[1]}. The size is the number of "
        "workers times this worker's own devices.",
        "give every worker the same TF_CONFIG cluster and the same number of devices.",
    )


def _relayed(found: re.Match[str]) -> Meaning:
    cause = re.sub(r"^[A-Za-z_ ]{3,20}: +", "", found[1].strip())
    return Meaning(
        OTHER_FAILURE,
        "Another op failed; this is not a collective mismatch",
        "TensorFlow aborts all collectives when any op fails, and this line only relays that "
        f"failure: {wording.shorten(cause, 160) or 'see the lines after it'}",
        "fix that error, on the worker that logged it first.",
    )


def _fixed(sort: int, title: str, text: str, fix: str = "") -> Callable[[re.Match[str]], Meaning]:
    return lambda _: Meaning(sort, title, text, fix)


_FIND_THE_FIRST = "read the end of the log of the worker that stopped first."
_N = r"(\d{1,18})"
_SHAPE = r"(\[[\d,? ]*\])"
_DECODERS = [
    (re.compile(pattern), decode)
    for pattern, decode in (
        (rf"RecvBufResponse returned {_N} bytes,? where to_tensor expected {_N}", _wrong_bytes),
        (rf"RecvBufResponse returned {_N} bytes,? expected:? {_N}", _wrong_bytes),
        (
            rf"Collective instance {_N} expected type {_N} and data_type {_N} but got type {_N} "
            rf"and data_type {_N}",
            _wrong_type,
        ),
        (
            rf"Shape mismatch in the collective instance {_N}"
            rf"(?:.{{0,200}}?expected shape {_SHAPE}.{{0,80}}?expected shape {_SHAPE})?",
            _wrong_shape,
        ),
        (rf"is joining a group with size ?{_N}, but that group has size {_N}", _wrong_group),
        (rf"has group_size {_N} and group_key ?\d+ but that group has size {_N}", _wrong_group),
        (
            r"group_size\W{0,2} to \w+ must be at least 2|`?num_workers`? \* "
            r"len\(`?input_tensors`?\)`? must be 2 or greater",
            _fixed(
                SETUP,
                "A collective was built for a group size of one",
                "This process believes that it is the only worker, or has the only device. No "
                "collective mismatched.",
                "set TF_CONFIG, with every worker in it, before the strategy is built. For one "
                "process, use MirroredStrategy or no strategy.",
            ),
        ),
        (
            STRATEGY_TOO_LATE,
            _fixed(
                SETUP,
                "The strategy was built too late",
                "This process had already run a TensorFlow op, and can no longer join a cluster.",
                BUILD_STRATEGY_FIRST,
            ),
        ),
        (
            r"HTTP proxy returned response code \d+|Connecting to server \S+ via HTTP proxy"
            r"|HTTP proxy handshake|http_proxy(?:_mapper)?\.cc|[Hh]ttp ?[Pp]roxy.{0,60}(?:failed|"
            r"error)",
            _fixed(
                SETUP,
                "gRPC is going through an HTTP proxy",
                "gRPC obeys grpc_proxy, https_proxy and http_proxy, also between workers.",
                "unset them for the job, or add the workers' hosts to no_proxy.",
            ),
        ),
        (
            r"Cannot place the graph.{0,160}",
            _fixed(
                OTHER_FAILURE,
                "An op could not be placed; this is not a collective mismatch",
                "The graph ties a variable or a dataset to two devices that cannot be the same.",
                "create the model and its optimizer inside strategy.scope(), and look at the "
                "devices and nodes that the message names.",
            ),
        ),
        (
            r"Collective has timed out.{0,60}",
            _fixed(
                CONSEQUENCE,
                "A collective timed out",
                "Some worker did not reach it in time: it is stuck, slow, or in another "
                "collective.",
            ),
        ),
        (
            r"stopped sending heartbeats|heartbeat timeout|missing heartbeats"
            r"|Failed to send RPC to coordination service|[Cc]luster check alive failed",
            _fixed(
                CONSEQUENCE,
                "Another worker stopped sending heartbeats",
                "The survivors report this about 10 s after any worker exits, even normally. The "
                "worker that logs it is usually not the cause.",
                _FIND_THE_FIRST,
            ),
        ),
        (
            r"Socket closed|Connection reset by peer",
            _fixed(
                CONSEQUENCE,
                "The connection to another worker closed",
                "That worker exited, crashed or was killed. The worker that logs this is usually "
                "not the cause.",
                _FIND_THE_FIRST,
            ),
        ),
        (
            r"[Ff]ailed to connect to all addresses",
            _fixed(
                CONSEQUENCE,
                "Another worker cannot be reached",
                "It has not started or has stopped, or its address in TF_CONFIG is wrong.",
                "check the address and port, and that no proxy variable applies to them.",
            ),
        ),
        (
            r"(?:StartAbort|aborted by:).{0,80}(?:tasks are unhealthy|Error reported from /job)",
            _fixed(CONSEQUENCE, "An abort came from another worker", "Its own log has the cause."),
        ),
        (r"BaseCollectiveExecutor::StartAbort(.{0,300})", _relayed),
    )
]
_WORTH_A_LOOK = re.compile(
    r"RecvBuf|ollective|group|num_workers|[Pp]roxy|Cannot place|heartbeat|coordination|alive"
    r"|Socket|onnect|aborted by"
)
