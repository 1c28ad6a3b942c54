"""Finding the files that may be traces: in folders, archives and object stores."""

import contextlib
import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from ..exceptions import InputError, OverLimit
from . import growing, limits

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".xz", ".bz2")
UNPACKING_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
    NotImplementedError,  # a zip method that Python lacks
    RuntimeError,  # an encrypted zip
    UnicodeDecodeError,
)
_SNIFFED_BYTES = 512


@dataclass(frozen=True)
class File:
    name: str
    size: int
    stamp: object  # changes when the content does
    named: bool  # given by the user, not found in a folder
    open: Callable[[], IO[bytes]]


def list_files(path: str) -> list[File]:
    return _list_remote(path) if "://" in path else _list_local(path)


def is_archive(head: bytes) -> bool:
    return _archive_kind(head) is not None


def read_head(stream: IO[bytes]) -> bytes:
    head = stream.read(_SNIFFED_BYTES)
    stream.seek(0)
    return head


def unpack(file: File, stream: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Each plain file inside an archive, as a stream. Nothing is written to disk."""
    allowed = limits.UNPACKING_ALLOWANCE + limits.MOST_UNPACKING_RATIO * file.size
    budget = _Budget(file.name, min(allowed, limits.MOST_UNPACKED_BYTES))
    return _unpack(file.name, stream, read_head(stream), budget, 0)


def _list_local(path: str) -> list[File]:
    def describe(name: str, named: bool) -> File:
        status = os.stat(name)
        size = growing.filled_size(name, status.st_size)
        stamp = status.st_ino, size, status.st_mtime_ns
        return File(name, size, stamp, named, lambda: growing.open_as_it_is(name))

    if not os.path.exists(path):
        raise InputError(f"{path}: no such file or folder")
    if os.path.isfile(path):
        return [describe(path, named=True)]
    if not os.path.isdir(path):
        raise InputError(f"{path}: not a regular file or a folder")
    files = []
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in sorted(names):
            full = os.path.join(folder, name)
            if not name.startswith(".") and os.path.isfile(full):
                with contextlib.suppress(FileNotFoundError):
                    files.append(describe(full, named=False))
        _check_count(path, len(files))
    return files


def _list_remote(url: str) -> list[File]:
    import fsspec

    def describe(name: str, info: dict[str, Any], named: bool) -> File:
        stamp = info.get("size"), info.get("ETag"), info.get("mtime") or info.get("LastModified")

        def open_remote() -> Any:
            return filesystem.open(name, "rb")

        size = info.get("size") or 0
        return File(filesystem.unstrip_protocol(name), size, stamp, named, open_remote)

    try:
        filesystem, path = fsspec.core.url_to_fs(url)
        filesystem.invalidate_cache()
        if filesystem.isfile(path):
            return [describe(path, filesystem.info(path), named=True)]
        found = filesystem.find(path, detail=True)
    except ImportError as error:
        raise InputError(f"{url}: {error} (pip install s3fs, or gcsfs)") from None
    except Exception as error:  # each store has exceptions of its own
        raise InputError(f"{url}: {error or type(error).__name__}") from None
    if not found:
        raise InputError(f"{url}: no such file or folder")
    _check_count(url, len(found))
    return [
        describe(name, info, named=False)
        for name, info in sorted(found.items())
        if info["type"] == "file" and not name.rpartition("/")[2].startswith(".")
    ]


def _check_count(name: str, number: int) -> None:
    if number > limits.MOST_FILES:
        raise OverLimit(f"{name}: holds more than {limits.MOST_FILES:,} files")


class _Budget:
    def __init__(self, name: str, allowed: int) -> None:
        self._name = name
        self._allowed = allowed
        self._bytes = self._files = 0

    def spend(self, size: int = 0, files: int = 0) -> None:
        self._bytes += size
        self._files += files
        _check_count(self._name, self._files)
        if self._bytes > self._allowed:
            raise OverLimit(
                f"{self._name}: unpacks to more than {self._allowed // 2**20:,} MiB, "
                "the limit for an archive of its size"
            )


class _Metered(io.RawIOBase):
    """Counts what is unpacked, and hands over what came before a cut in the archive."""

    def __init__(self, stream: Any, budget: _Budget) -> None:
        self._read = getattr(stream, "read1", stream.read)
        self._budget = budget

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._read(min(len(buffer), 65536))
        except EOFError:
            return 0
        self._budget.spend(len(data))
        buffer[: len(data)] = data
        return len(data)


def _archive_kind(head: bytes) -> str | None:
    signatures = {b"PK\x03\x04": "zip", b"\x1f\x8b": "gz", b"\xfd7zXZ": "xz", b"BZh": "bz2"}
    found = next((kind for magic, kind in signatures.items() if head.startswith(magic)), None)
    return found or ("tar" if head[257:262] == b"ustar" else None)


def _unpack(
    name: str, stream: IO[bytes], head: bytes, budget: _Budget, depth: int
) -> Iterator[tuple[str, IO[bytes]]]:
    kind = _archive_kind(head)
    if kind is None:
        yield name, stream
        return
    if depth >= limits.DEEPEST_NESTING:
        raise OverLimit(f"{name}: archives are nested more than {limits.DEEPEST_NESTING} deep")
    for member, content in _members(kind, stream, budget):
        inner = io.BufferedReader(_Metered(content, budget))
        inner_name = f"{name}/{member}" if member else name
        yield from _unpack(inner_name, inner, inner.peek(_SNIFFED_BYTES), budget, depth + 1)


def _members(kind: str, stream: IO[bytes], budget: _Budget) -> Iterator[tuple[str, Any]]:
    if kind == "gz":
        yield "", gzip.GzipFile(fileobj=stream)
    elif kind == "xz":
        yield "", lzma.LZMAFile(stream)  # noqa: SIM115
    elif kind == "bz2":
        import bz2

        yield "", bz2.BZ2File(stream)
    elif kind == "tar":
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            for entry in tar:
                budget.spend(files=1)
                if entry.isfile():
                    yield entry.name, tar.extractfile(entry)
    else:
        if not stream.seekable():  # a zip's index is at its end
            stream = io.BytesIO(stream.read(limits.UNPACKING_ALLOWANCE * 8))
        with zipfile.ZipFile(stream) as archive:
            budget.spend(files=len(archive.infolist()))
            for info in archive.infolist():
                if not info.is_dir():
                    with archive.open(info) as content:
                        yield info.filename, content
