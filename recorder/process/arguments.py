"""The command line, without its secrets: flags' names and numbers stay, other values are hashed."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Sequence

from .. import trace_pb2
from ..format.cluster import Cluster

_MOST_ARGUMENTS, _MOST_GUESSES = 500, 8
_NAME = r"[A-Za-z_][\w.-]{0,63}"
_FLAG = re.compile(rf"--{_NAME}|-[A-Za-z]{{1,2}}", re.ASCII)
# `--lr=0.1`, Hydra's `optimizer.lr=0.1`, and `-n4`. Base64 ends in "=", and is no assignment.
_JOINED = re.compile(rf"(--{_NAME})=(.*)|([-+~]*{_NAME})=([^=].*)|(-[A-Za-z])(.+)", re.ASCII | re.S)
_NUMBER = re.compile(r"[-+]?(\d{1,15}(\.\d{0,20})?|\.\d{1,20})([eE][-+]?\d{1,3})?", re.ASCII)
_SECRET = re.compile(
    r"passw|passphrase|secret|credential|(token|key|auth|\bpin|\bpass|\bpwd)$", re.I
)
_PATH = re.compile(r"(/|\.\.?/|~|[A-Za-z]:\\|\w+://)")
_NAMES_A_PATH = re.compile(r"(dir|directory|folder|path|\bfile|filename)s?$", re.I)


def describe_arguments(
    given: Sequence[str], cluster: Cluster, host: str
) -> list[trace_pb2.Argument]:
    described = []
    for name, value in _pairs(given[:_MOST_ARGUMENTS]):
        argument, words = trace_pb2.Argument(name=name), _words(name)
        if value is not None and _NUMBER.fullmatch(value) and not _SECRET.search(words):
            argument.number = value
        elif value is not None:
            argument.hash = _hash(value)
            argument.is_path = bool(_NAMES_A_PATH.search(words)) or _is_path(value)
            argument.rankless_hashes.extend(map(_hash, _without_identity(value, cluster, host)))
        described.append(argument)
    return described


def _pairs(given: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """A value belongs to the flag before it. One that follows none has no name."""
    flag, has_value = "", True
    for word in given:
        joined = _JOINED.fullmatch(word)
        is_awaited = not has_value and not word.startswith("--")
        is_value = is_awaited and (_SECRET.search(_words(flag)) or not word.startswith("-"))
        if is_value or not (joined or _FLAG.fullmatch(word)):
            has_value = True
            yield flag, word
            continue
        if not has_value:
            yield flag, None
        flag, has_value = word, False
        if joined and not _FLAG.fullmatch(word):
            name, value = (group for group in joined.groups() if group is not None)
            flag, has_value = "", True
            yield name, value
    if not has_value:
        yield flag, None


def _words(name: str) -> str:
    return name.replace("_", "-")


def _is_path(value: str) -> bool:
    """A slash alone shows nothing: `google/bert` is a model's name."""
    return bool(_PATH.match(value)) or (
        any(mark in value for mark in "/.") and os.access(value.partition("/")[0], os.F_OK)
    )


def _without_identity(value: str, cluster: Cluster, host: str) -> list[str]:
    """Guesses at what is left of the value once this worker's own name or number is taken out."""
    address = cluster.workers[cluster.rank : cluster.rank + 1] if cluster.trains else ()
    names = (*address, *(a.rpartition(":")[0] for a in address), host, cluster.task_type)
    guesses = []
    for names_out in (names[-1:], names):
        bare = value
        for name in filter(None, names_out):
            bare = bare.replace(name, "\0")
        guesses.append(bare)
        for number in (cluster.rank, cluster.task_index):
            own = re.compile(rf"(?<![\d.])0*{number}(?!\.?\d)")
            guesses.append(own.sub("\0", bare))
            guesses += [f"{bare[: m.start()]}\0{bare[m.end() :]}" for m in own.finditer(bare)]
    return [guess for guess in dict.fromkeys(guesses) if guess != value][:_MOST_GUESSES]


def _hash(value: str) -> str:
    """So short that it tells values apart, and yet any secret shares it with countless others."""
    return hashlib.blake2s(value.encode(errors="replace"), digest_size=2).hexdigest()
