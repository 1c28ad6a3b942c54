"""Looking at other threads without harming the job.

Before Python 3.12, each of these steps may start a garbage collection, whose finalizers may let
other threads run. One that needs the interpreter's list of threads then hangs the process, and one
that returns from the frame being read crashes it. So each runs whole, with the collector off.
"""

import functools
import gc
import itertools
import operator
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any


def stacks() -> dict[int, list[FrameType]]:
    """Each thread's frames, innermost first."""
    tops = _undisturbed(sys._current_frames)  # noqa: TID251
    return {ident: _undisturbed(list, _outward(top)) for ident, top in tops.items()}


def by_ident(ident: int) -> threading.Thread | None:
    """threading.enumerate holds a lock on which a thread pool's finalizer can deadlock."""
    thread: threading.Thread | None = vars(threading)["_active"].get(ident)
    return thread


def handled_error(ident: int) -> BaseException | None:
    handled = _undisturbed(sys._current_exceptions).get(ident)  # noqa: TID251
    # Before Python 3.12, each comes as a triple.
    error: BaseException | None = handled[1] if isinstance(handled, tuple) else handled
    return error


def local_variable(frame: FrameType, name: str) -> Any:
    return _undisturbed(getattr, frame, "f_locals").get(name)


def _outward(top: Any) -> "itertools.takewhile[Any]":
    """Like frames.walk, but with no bytecode of its own."""
    callers = itertools.accumulate(itertools.repeat("f_back"), getattr, initial=top)
    return itertools.takewhile(bool, callers)


def _undisturbed(builtin: Callable[..., Any], *arguments: Any) -> Any:
    if not gc.isenabled():
        return builtin(*arguments)
    # No bytecode runs between these, so no other thread runs, or finds the collector off.
    steps = gc.disable, functools.partial(builtin, *arguments), gc.enable
    try:
        return list(map(operator.methodcaller("__call__"), steps))[1]
    except BaseException:
        gc.enable()
        raise
