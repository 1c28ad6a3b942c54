"""The oldest releases that the recorder works with. pip enforces neither, so as to move nothing."""

from __future__ import annotations

import re
import sys

# 2.12 lacks Context.call_function.
_OLDEST_TENSORFLOW = (2, 13)
# The generated trace_pb2 imports google.protobuf.internal.builder.
_OLDEST_PROTOBUF = (3, 20)


def tensorflow_fault(version: str) -> str | None:
    return _too_old("TensorFlow", version, _OLDEST_TENSORFLOW)


def protobuf_fault() -> str | None:
    try:
        from google.protobuf import __version__  # does not yet choose an implementation
    except ImportError:
        return "protobuf is not installed"
    return _too_old("protobuf", __version__, _OLDEST_PROTOBUF)


def recording_fault() -> str | None:
    """Why this process cannot be recorded, if it cannot."""
    version = getattr(sys.modules.get("tensorflow"), "__version__", "")
    return tensorflow_fault(str(version)) or protobuf_fault()


def _too_old(name: str, version: str, oldest: tuple[int, int]) -> str | None:
    release = re.match(r"(\d+)\.(\d+)", version)
    if release and (int(release[1]), int(release[2])) < oldest:
        return f"{name} {version} is too old, as tracediff needs {oldest[0]}.{oldest[1]} or later"
    return None
