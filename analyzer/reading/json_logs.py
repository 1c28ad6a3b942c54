"""Logs that Docker, Cloud Logging and the like have wrapped in JSON. Other lines pass through."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

_TEXT_FIELDS = ("textPayload", "log", "message", "msg", "MESSAGE", "@message", "line")
_TIME_FIELDS = ("timestamp", "time", "@timestamp")
_SOURCE_FIELDS = ("pod_name", "task_name", "logStreamName", "pod", "container_name", "hostname")
# An array, or objects that are spread over lines.
_DOCUMENT = re.compile(r'\s*(?:\[\s*\{\s*|\{\s*\n\s*)"')
_BETWEEN = re.compile(r"[\s,\[\]]*")
_DOCKER_PIECE = 16 * 1024
_DEEPEST = 4


class Entry(NamedTuple):
    text: str
    number: int
    source: str = ""
    time: str = ""


def entries(lines: Iterable[str]) -> Iterator[Entry]:
    lines = iter(lines)
    head = list(itertools.islice(lines, 8))
    lines = itertools.chain(head, lines)
    return _of_document("".join(lines)) if _DOCUMENT.match("".join(head)) else _of_lines(lines)


def _of_lines(lines: Iterable[str]) -> Iterator[Entry]:
    begun = ""
    for number, line in enumerate(lines, 1):
        found = []
        if line.startswith("{"):
            value, _ = _decode(line, 0)
            found = list(_within(value, number))
        if not found:
            yield Entry(line, number)
        for entry in found:
            # Docker cuts a long line into pieces, and only the last ends with a newline.
            if len(entry.text.encode(errors="replace")) == _DOCKER_PIECE and entry.text[-1] != "\n":
                begun += entry.text
            else:
                yield entry._replace(text=begun + entry.text)
                begun = ""
    if begun:
        yield Entry(begun, number)


def _of_document(text: str) -> Iterator[Entry]:
    found: list[Entry] = []
    at = 0
    while (between := _BETWEEN.match(text, at)) and between.end() < len(text):
        value, at = _decode(text, between.end())
        if value is None:
            break
        found += _within(value, 0)
    found = [entry._replace(number=number) for number, entry in enumerate(found, 1)]
    # `gcloud logging read` gives the newest first.
    yield from reversed(found) if found and found[0].time > found[-1].time else found
    # What is cut short, or has no field that we know, is still text.
    rest = text[at:] if found else text
    yield from _of_lines(rest.replace("\\n", "\n").splitlines(keepends=True))


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, start)
    except (ValueError, RecursionError):
        return None, start


def _within(value: Any, number: int) -> Iterator[Entry]:
    """The entry that an object is, or those in its lists."""
    if not isinstance(value, dict):
        return
    if text := _field(value, _TEXT_FIELDS):
        if trace := _field(value, ("exc_info", "exception", "stack_trace")):
            text += f"\n{trace}"
        yield Entry(text, number, _field(value, _SOURCE_FIELDS), _field(value, _TIME_FIELDS))
        return
    for items in value.values():
        for item in items if isinstance(items, list) else ():
            yield from _within(item, number)


def _field(value: dict[str, Any], names: tuple[str, ...]) -> str:
    """The first of the names, nearest to the top."""
    level = [value]
    for _ in range(_DEEPEST):
        for name, holder in itertools.product(names, level):
            if isinstance(found := holder.get(name), str):
                return found
        level = [inner for holder in level for inner in holder.values() if isinstance(inner, dict)]
    return ""
