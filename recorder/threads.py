"""Looking at other threads without deadlocking the job.

Before Python 3.12, these two functions of `sys` may start a garbage collection while they hold the
interpreter's list of threads. A finalizer that then needs the list, or yields to a thread that
does, hangs the process for good.
"""

import gc
import operator
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any


def top_frames() -> dict[int, FrameType]:
    return _without_collecting(sys._current_frames)  # noqa: TID251


def handled_error(ident: int) -> BaseException | None:
    handled = _without_collecting(sys._current_exceptions).get(ident)  # noqa: TID251
    # Before Python 3.12, each comes as a triple.
    error: BaseException | None = handled[1] if isinstance(handled, tuple) else handled
    return error


def _without_collecting(snapshot: Callable[[], dict[int, Any]]) -> dict[int, Any]:
    if not gc.isenabled():
        return snapshot()
    # No bytecode runs between these, so no other thread finds the collector off.
    steps = map(operator.methodcaller("__call__"), (gc.disable, snapshot, gc.enable))
    try:
        taken: dict[int, Any] = list(steps)[1]
    except BaseException:
        gc.enable()
        raise
    return taken
