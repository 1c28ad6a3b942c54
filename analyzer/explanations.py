"""Explaining TensorFlow's errors from logs, for those who have no trace yet."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import IO

from . import wording
from .reading import logs
from .tensorflow import errors
from .tensorflow.known_errors import STILL_JOINING, KnownError

_MOST_DISTINCT = 1000


@dataclass
class Explanation:
    known: KnownError
    text: str  # what it means, with the message's own numbers
    quote: str
    where: str  # of the first occurrence
    count: int = 0
    sources: set[str] = field(default_factory=set)


def explain(streams: Iterable[tuple[str, IO[bytes]]]) -> list[Explanation]:
    """Each distinct error once, likely causes first."""
    found: dict[tuple[KnownError, str], Explanation] = {}
    for name, stream in streams:
        for number, line in enumerate(logs.lines(stream), 1):
            for known, match in errors.matches(line):
                if known is STILL_JOINING:
                    break
                key = known, known.describe(match)
                if key not in found and len(found) < _MOST_DISTINCT:
                    quote = wording.shorten(match[0].strip(), 200)
                    found[key] = Explanation(*key, quote, f"{name}:{number}")
                if entry := found.get(key):
                    entry.count += logs.repeats(line)
                    entry.sources.update(filter(None, [logs.source(line)]))
                break
    return sorted(found.values(), key=lambda entry: entry.known.sort)
