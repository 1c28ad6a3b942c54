"""Recording a call of a function or a session, cheaply: this runs at every step."""

import os
import sys
import threading
from types import CodeType

from ..stacks import frames
from ..writing.recording import Recording
from ..writing.sink import SLOTS
from . import callers

_MOST_CACHED = 4096
# The code objects are held, so that their ids stay theirs.
_callers: dict[tuple[object, ...], tuple[int, list[CodeType]]] = {}
_free_slots: list[int] = []
_new_slots = iter(range(1, SLOTS))

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_callers.clear)


def take_slot() -> int:
    """A slot tells a graph's probes which call they run for."""
    return _free_slots.pop() if _free_slots else next(_new_slots)


def free_slot(slot: int) -> None:
    _free_slots.append(slot)


def record_call(recording: Recording, function: str, slot: int) -> int:
    thread = threading.current_thread()
    if callers.is_replica_thread(thread) or sys.exc_info()[1] is not None:
        logical = callers.logical_frames()
        callers.note_asker(recording, logical)
        return recording.sink.call(slot, recording.caller(frames.describe(logical), function))
    recording.training_thread = thread.ident or 0
    parts: list[object] = [function]
    frame = sys._getframe(2)
    while True:
        parts += id(frame.f_code), frame.f_lasti
        if (outer := frame.f_back) is None:
            break
        frame = outer
    key = tuple(parts)
    known = _callers.get(key)
    if known is None:
        own = list(frames.walk(sys._getframe(2)))
        logical = callers.logical_frames()
        known = recording.caller(frames.describe(logical), function), [f.f_code for f in own]
        if len(_callers) >= _MOST_CACHED:
            _callers.clear()
        # Inside a merge_call, this thread's frames do not settle the whole stack.
        if len(logical) == len(own) + 2:
            _callers[key] = known
    return recording.sink.call(slot, known[0])
