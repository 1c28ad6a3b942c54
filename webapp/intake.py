"""Taking uploaded files into a run. No name from an upload or an archive ever becomes a path."""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from ..analyzer import files
from ..analyzer.exceptions import InputError, NotATrace, OverLimit
from ..recorder.format import wire
from .store import Store, StoreError

MOST_UPLOAD_BYTES = 2 * 2**30
MOST_RUN_BYTES = 16 * 2**30
MOST_RUN_FILES = 5000
_TRACE_ID = re.compile(r"rank\d+-[0-9a-f]{10}")


@dataclass
class Receipt:
    traces: list[dict[str, object]] = field(default_factory=list)
    rejected: list[str] = field(default_factory=list)


def receive(store: Store, run: str, file_name: str, body: IO[bytes]) -> Receipt:
    """A trace replaces an earlier copy from the same process, and nothing else."""
    if store.create(run).linked_paths:
        raise StoreError("this run shows a folder on the server, and takes no uploads", 409)
    receipt, folder = Receipt(), store.traces_folder(run)
    with store.scratch() as scratch:
        with (scratch / "upload").open("wb") as upload:
            shutil.copyfileobj(body, upload)
        try:
            staged = _stage(scratch, file_name, _Room(folder), receipt)
        except OverLimit as problem:
            store.note_upload(run, file_name, [str(problem)])
            raise StoreError(str(problem), 413) from None
        with store.lock:
            for trace_id, path in staged.items():
                target = folder / f"{trace_id}.pb"
                if not _is_older_copy(path, target):
                    path.replace(target)
                receipt.traces.append({"id": trace_id, "bytes": target.stat().st_size})
    store.note_upload(run, file_name, receipt.rejected)
    return receipt


def append(store: Store, run: str, trace_id: str, offset: int, body: IO[bytes], length: int) -> int:
    """A trace is readable at any length, so an append needs no rename. Returns the new size."""
    path = store.traces_folder(run) / f"{trace_id}.pb"
    if not _TRACE_ID.fullmatch(trace_id) or not path.is_file():
        raise StoreError("there is no such trace in this run", 404)
    if offset + length > MOST_UPLOAD_BYTES:
        raise StoreError(f"a trace may be at most {MOST_UPLOAD_BYTES // 2**30} GiB", 413)
    try:
        _Room(path.parent).take(length)
    except OverLimit as problem:
        raise StoreError(str(problem), 413) from None
    with store.lock, path.open("ab") as trace:
        if trace.tell() != offset:
            raise StoreError(f"the trace has {trace.tell()} bytes here, not {offset}", 409)
        shutil.copyfileobj(body, trace)
        store.update(run, verdict="")
        return trace.tell()


class _Room:
    def __init__(self, folder: Path) -> None:
        sizes = [entry.stat().st_size for entry in os.scandir(folder)]
        self._bytes, self._files = sum(sizes), len(sizes)

    def take(self, size: int = 0, traces: int = 0) -> None:
        self._bytes += size
        self._files += traces
        if self._files > MOST_RUN_FILES:
            raise OverLimit(f"a run may hold at most {MOST_RUN_FILES:,} traces")
        if self._bytes > MOST_RUN_BYTES:
            raise OverLimit(f"a run may hold at most {MOST_RUN_BYTES // 2**30} GiB, unpacked")


def _stage(scratch: Path, file_name: str, room: _Room, receipt: Receipt) -> dict[str, Path]:
    upload = scratch / "upload"
    staged: dict[str, Path] = {}
    file = files.File(file_name, upload.stat().st_size, None, True, lambda: upload.open("rb"))
    try:
        with file.open() as stream:
            members = files.unpack(file, stream, lambda bad: receipt.rejected.append(str(bad)))
            for number, (name, member) in enumerate(members):
                try:
                    trace_id = _copy_trace(name, member, scratch / str(number), room)
                except OverLimit:
                    raise
                except InputError as problem:
                    if name == file_name or files.is_worth_naming(name, problem):
                        receipt.rejected.append(str(problem))
                    continue
                except files.UNPACKING_ERRORS as error:
                    receipt.rejected.append(f"{name}: cannot be unpacked ({error})")
                    continue
                if not _is_older_copy(scratch / str(number), staged.get(trace_id)):
                    staged[trace_id] = scratch / str(number)
    except OverLimit:
        raise
    except (*files.UNPACKING_ERRORS, ValueError) as error:
        receipt.rejected.append(f"{file_name}: cannot be unpacked ({error})")
    if not staged and not receipt.rejected:
        receipt.rejected.append(str(NotATrace(f"{file_name}: holds no traces")))
    return staged


def _copy_trace(name: str, member: IO[bytes], target: Path, room: _Room) -> str:
    block = member.read(len(wire.PREAMBLE))
    files.check_preamble(name, block)
    room.take(traces=1)
    with target.open("wb") as copy:
        while block:
            room.take(len(block))
            copy.write(block)
            block = member.read(1 << 20)
        copy.flush()
        os.fsync(copy.fileno())
    with target.open("rb") as stored:
        process = files.read_process(name, stored)
    identity = repr((process.host, process.pid, process.start_unix_us)).encode()
    return f"rank{process.rank}-{hashlib.sha256(identity).hexdigest()[:10]}"


def _is_older_copy(new: Path, known: Path | None) -> bool:
    """The start of what is already here. A compacted trace is shorter too, but not a prefix."""
    if known is None or not known.exists() or new.stat().st_size >= known.stat().st_size:
        return False
    with new.open("rb") as a, known.open("rb") as b:
        for file in (a, b):
            file.seek(max(new.stat().st_size - 256, 0))
        tail = a.read()
        return b.read(len(tail)) == tail
