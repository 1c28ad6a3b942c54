"""The lines of a log, as launchers and terminals leave them."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import IO

_ESCAPES = re.compile(r"(?:\x1b|\\x1b|\\033|\\u001b|\^\[)\[[0-9;?]*[A-Za-z]|\x00|\ufeff")
_PREFIX = re.compile(r"\s*(\([\w:.<>]+ (?:pid|rank)=[^)]*\)|\[pod/[^\]]+\]|[\w.-]+ +\|(?= ))")
_RAY_REPEATS = re.compile(r"\[repeated (\d{1,9})x across cluster\]")
_LONGEST_LINE = 20_000


def lines(stream: IO[bytes]) -> Iterator[str]:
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


def source(line: str) -> str | None:
    """The worker that Ray, kubectl or Docker Compose says the line is from."""
    prefix = _PREFIX.match(line)
    return prefix[1].strip("()[]| ") if prefix else None


def repeats(line: str) -> int:
    """How many lines this one stands for."""
    found = _RAY_REPEATS.search(line)
    return int(found[1]) if found else 1
