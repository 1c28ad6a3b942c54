"""The environment variables that tune recording."""

import math
import os
from collections.abc import Callable
from typing import NamedTuple

from ..format.wire import DEFAULT_STALL_SECONDS

DEFAULT_MAX_MB = 128.0
SMALLEST_MAX_MB = 0.25


class Settings(NamedTuple):
    stall_seconds: float
    max_bytes: int


def read_settings(warn: Callable[[str], None]) -> Settings:
    def number(name: str, default: float) -> float:
        given = os.environ.get(name, "").strip()
        try:
            value = float(given or default)
        except ValueError:
            value = math.nan
        if 0 < value < 1e12:
            return value
        warn(f"{name}={given!r} is not a positive number; using {default:g}")
        return default

    megabytes = max(number("TRACEDIFF_MAX_MB", DEFAULT_MAX_MB), SMALLEST_MAX_MB)
    return Settings(number("TRACEDIFF_STALL_SECONDS", DEFAULT_STALL_SECONDS), int(megabytes * 1e6))
