"""Running an instrumented copy in place of each function that holds a collective."""

import contextlib
import functools
import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from tensorflow.python.eager import context

from .. import session
from ..stacks import frames
from . import callers, calls, eager, instrument, origins, probes
from .patching import Function, drop_own_frames, wrap

_COPY_SUFFIX = re.compile(rf"{instrument.COPY_MARK}\d+")
_DECORATION = re.compile(r"^__(inference|forward)_|_\d+$")


@dataclass(eq=False)
class _Copy:
    """Serves one call at a time, so that its probes know whose they are."""

    name: bytes
    title: str
    slot: int
    registered: list[str]
    idle: "list[_Copy]"  # where it waits between calls


class _Copies:
    def __init__(self) -> None:
        self.every: list[_Copy] = []
        # By the caller's device, where that decides where collectives run; otherwise under None.
        self.idle: dict[str | None, list[_Copy]] = {}

    def take(self, ctx: Any) -> _Copy | None:
        try:
            return (self.idle.get(None) or self.idle[ctx.device_name]).pop()
        except (KeyError, IndexError):
            return None


# By function name. None: it holds no collective.
_functions: dict[bytes, _Copies | None] = {}
_UNKNOWN = _Copies()


def install() -> None:
    real_call = context.Context.call_function

    # Every eager call of a traced, loaded or wrapped function passes through here.
    @functools.wraps(real_call)
    def call_function(ctx: Any, name: bytes, tensor_inputs: Any, num_outputs: int) -> Any:
        copy = None
        if (copies := _functions.get(name, _UNKNOWN)) is not None:
            # A copy stays in use after the recorder gives up: its seeded ops have moved on.
            copy = copies.take(ctx) or _make_copy(ctx, name)
            if copy:
                _record_call(ctx, copy)
        try:
            return real_call(ctx, copy.name if copy else name, tensor_inputs, num_outputs)
        except BaseException as error:
            if copy:
                _hide_copy(error)
            callers.record_raised(error, in_collective=copy is not None)
            drop_own_frames(error)
            raise
        finally:
            if copy:
                copy.idle.append(copy)

    # Runs from __del__, perhaps while the interpreter shuts down.
    @wrap(context.Context, "remove_function")
    def remove_function(original: Function, ctx: Any, name: Any) -> Any:
        with contextlib.suppress(Exception):
            key = name if isinstance(name, bytes) else name.encode()
            origins.forget(key.decode())
            copies = _functions.pop(key, None)
            for copy in copies.every if copies else ():
                for registered in reversed(copy.registered):
                    original(ctx, registered)
                calls.free_slot(copy.slot)
        return original(ctx, name)

    context.Context.call_function = call_function
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_functions.clear)


@session.guarded
def _record_call(ctx: Any, copy: _Copy) -> None:
    recording = session.recording()
    if ctx.is_async():  # the previous call may still be running
        call = calls.record_call(recording, copy.title, 0)
        with contextlib.suppress(Exception):  # a poisoned queue fails the call itself too
            eager.run_op(probes.set_slot_op(), [np.array([copy.slot, call], np.int64)])
    else:
        calls.record_call(recording, copy.title, copy.slot)


@session.guarded
def _make_copy(ctx: Any, name: bytes) -> _Copy | None:
    table = instrument.FunctionTable(ctx)
    if not table.holds_collectives(name.decode()):
        _functions[name] = None
        return None
    recording = session.recording()
    if getattr(ctx, "_server_def", None) is not None:  # one client drives other processes
        stack = frames.describe(callers.logical_frames())
        recording.blind_spot("collectives on the devices of another process", stack)
        _functions[name] = None
        return None
    slot = calls.take_slot()
    copier = instrument.Copier(table, recording, slot, ctx.device_name)
    copy_name = copier.copy(name.decode(), instrument.Inherited())
    if not copier.copies:
        calls.free_slot(slot)
        _functions[name] = None
        return None
    for function in copier.copies:
        ctx.add_function_def(function)
    copies = _functions[name] = _functions.get(name) or _Copies()
    idle = copies.idle.setdefault(ctx.device_name if copier.uses_default_device else None, [])
    registered = [function.signature.name for function in copier.copies]
    copy = _Copy(copy_name.encode(), _DECORATION.sub("", name.decode()), slot, registered, idle)
    copies.every.append(copy)
    return copy


def _hide_copy(error: Any) -> None:
    """TensorFlow finds an op's definition by the function's name in the message."""
    if isinstance(getattr(error, "_message", None), str):
        error._message = _COPY_SUFFIX.sub("", error._message)
    error.args = tuple(_COPY_SUFFIX.sub("", a) if isinstance(a, str) else a for a in error.args)
