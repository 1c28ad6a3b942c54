"""Trace files as files, for those who store or send them and do not diagnose them."""

import io
from typing import IO

from .model.catalog import Catalog
from .model.trace import Process
from .reading.framing import check_preamble
from .reading.loader import is_worth_naming
from .reading.reader import TraceReader
from .reading.sources import (
    ARCHIVE_SUFFIXES,
    UNPACKING_ERRORS,
    File,
    is_archive,
    list_files,
    read_head,
    unpack,
)

__all__ = [
    "ARCHIVE_SUFFIXES",
    "UNPACKING_ERRORS",
    "File",
    "check_preamble",
    "is_archive",
    "is_worth_naming",
    "list_files",
    "read_head",
    "read_process",
    "unpack",
]
_HEADER_BYTES = 1 << 18


def read_process(name: str, stream: IO[bytes]) -> Process:
    """Whose trace this is, from its start alone. Raises InputError."""
    reader = TraceReader(name, Catalog())
    reader.read(io.BytesIO(stream.read(_HEADER_BYTES)))
    return reader.trace().process
