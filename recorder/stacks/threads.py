"""Looking at other threads without harming the job.

Before Python 3.12, each of these steps may start a garbage collection, whose finalizers may let
other threads run. One that needs the interpreter's list of threads then hangs the process, and one
that returns from the frame being read crashes it. So each runs whole, with the collector off.

A frame keeps the locals of all its callers alive. So none may be stored, and none of ours may end
up in its own locals: that cycle would hold the job's objects until the next collection.
"""

import gc
import itertools
import operator
import sys
import threading
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

_HAS_FAST_LOCALS = 0x01


def stacks() -> dict[int, list[FrameType]]:
    """The frames of each thread but this one, innermost first."""
    tops = _undisturbed(sys._current_frames)[0]  # noqa: TID251
    del tops[threading.get_ident()]
    return {ident: _frames_from(top) for ident, top in tops.items()}


def stack_of(ident: int | None) -> list[FrameType]:
    """The frames of one other thread. Those of the rest are let go before they can move."""
    if ident == threading.get_ident():
        return []
    every = itertools.starmap(sys._current_frames, [()])  # noqa: TID251
    return _frames_from(
        _undisturbed(partial(next, map(operator.methodcaller("get", ident), every)))[0]
    )


def by_ident(ident: int) -> threading.Thread | None:
    """threading.enumerate holds a lock on which a thread pool's finalizer can deadlock."""
    thread: threading.Thread | None = vars(threading)["_active"].get(ident)
    return thread


def handled_error(ident: int) -> BaseException | None:
    handled = _undisturbed(sys._current_exceptions)[0].get(ident)  # noqa: TID251
    # Before Python 3.12, each comes as a triple.
    error: BaseException | None = handled[1] if isinstance(handled, tuple) else handled
    return error


def local_variable(frame: FrameType, name: str) -> Any:
    refresh = partial(getattr, frame, "f_locals")
    snapshot = _undisturbed(refresh)[0]
    if type(snapshot) is not dict or not frame.f_code.co_flags & _HAS_FAST_LOCALS:
        return snapshot.get(name)
    # Before Python 3.13 this is a copy, which would keep alive what the function lets go of.
    return _undisturbed(refresh, partial(snapshot.get, name), snapshot.clear)[1]


def _frames_from(top: Any) -> list[FrameType]:
    """Like frames.walk, but with no bytecode of its own."""
    callers = itertools.accumulate(itertools.repeat("f_back"), getattr, initial=top)
    found: list[FrameType] = _undisturbed(partial(list, itertools.takewhile(bool, callers)))[0]
    return found


def _undisturbed(*builtins: Callable[[], Any]) -> list[Any]:
    """No bytecode runs between these, so no other thread runs, or finds the collector off."""
    call = operator.methodcaller("__call__")
    if not gc.isenabled():
        return list(map(call, builtins))
    try:
        return list(map(call, (gc.disable, *builtins, gc.enable)))[1:]
    except BaseException:
        gc.enable()
        raise
