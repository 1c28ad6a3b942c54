"""The stack that led to a collective, followed across the threads that tf.distribute uses."""

import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

from tensorflow.python.autograph.impl import api as autograph_api
from tensorflow.python.distribute import cross_device_ops, mirrored_run
from tensorflow.python.eager.polymorphic_function import atomic_function
from tensorflow.python.util import traceback_utils

from .. import session
from ..process import errors
from ..stacks import frames, threads
from ..writing.recording import Recording
from .patching import Function, wrap

_RUN_REPLICAS = "_call_for_each_replica"
_REDUCE_ON_POOL = "_all_reduce_per_replica_values"
# Frames further out belong to the call that happened to trace the function.
_TRACING = ("tracing_compilation.py", "concrete_function.py", "wrap_function.py")


def install() -> None:
    # Frames are recognised by these names.
    getattr(mirrored_run, _RUN_REPLICAS)
    getattr(cross_device_ops.CollectiveAllReduce, _REDUCE_ON_POOL)

    # Only here does AutoGraph say which user line each generated line came from.
    @wrap(autograph_api, "_convert_actual")
    def convert(original: Function, *args: Any, **kwargs: Any) -> Any:
        converted = original(*args, **kwargs)
        _remember_source_map(converted)
        return converted

    # Keep our frames out of the tracebacks and op definitions that TensorFlow prints.
    traceback_utils._EXCLUDED_PATHS += (frames.OWN_FOLDER,)
    atomic_function.InterpolateRuntimeError.DENY_LIST_PHRASES.append(frames.OWN_FOLDER)


def logical_frames() -> list[FrameType]:
    """Innermost first, as if strategy.run and merge_call were plain calls."""
    return list(_follow(frames.walk(sys._getframe(1)), threading.current_thread()))


def within_function(logical: Iterable[FrameType]) -> list[FrameType]:
    return list(itertools.takewhile(lambda f: not f.f_code.co_filename.endswith(_TRACING), logical))


@session.guarded
def record_raised(error: BaseException, in_collective: bool = False) -> None:
    """Notebooks and launchers catch exceptions, so they are recorded on their way up."""
    if session.current and isinstance(error, Exception):
        errors.record(session.current, error, errors.RAISED, logical_frames(), in_collective)


def note_asker(recording: Recording, logical: Sequence[FrameType]) -> None:
    """Note which thread asked for a collective, and whether it is handling an exception."""
    ident, error = threading.get_ident(), sys.exc_info()[1]
    if logical[-1] not in frames.walk(sys._getframe(1)):
        for other, stack in threads.stacks().items():
            if logical[-1] in stack:
                ident, error = other, error or threads.handled_error(other)
                break
    recording.training_thread = ident
    if error is not None:
        errors.record(recording, error, errors.HANDLING)


def is_replica_thread(thread: threading.Thread) -> bool:
    return type(thread).__name__ == "_MirroredReplicaThread"


def _follow(stack: Iterable[FrameType], thread: threading.Thread | None) -> Iterator[FrameType]:
    for frame in stack:
        name = frame.f_code.co_name
        if name == _RUN_REPLICAS and (replicas := threads.local_variable(frame, "threads")):
            # We are in a merge_call, which the first replica thread is waiting for.
            yield from threads.stacks().get(replicas[0].ident, ())
        yield frame
        if name == "thread_fn" and (values := threads.local_variable(frame, "values_by_device")):
            waiter = _waiting_in(
                _REDUCE_ON_POOL, "values_by_device", lambda v, ours=values: v is ours
            )
            if waiter:
                yield from _follow(*waiter)
                return
    if thread and is_replica_thread(thread):
        waiter = _waiting_in(_RUN_REPLICAS, "threads", lambda replicas: thread in replicas)
        if waiter:
            yield from _follow(waiter[0][1:], waiter[1])


def _waiting_in(
    function: str, variable: str, is_ours: Callable[..., bool]
) -> tuple[list[FrameType], threading.Thread | None] | None:
    """The thread that handed us this work. It is blocked, so its frames hold still."""
    for ident, stack in threads.stacks().items():
        for depth, frame in enumerate(stack):
            if frame.f_code.co_name == function and is_ours(
                threads.local_variable(frame, variable) or ()
            ):
                return stack[depth:], threads.by_ident(ident)
    return None


@session.guarded
def _remember_source_map(converted: Any) -> None:
    file = converted.__code__.co_filename
    if file not in frames.source_maps:
        frames.source_maps[file] = {
            generated.lineno: (
                origin.loc.filename,
                origin.loc.lineno,
                origin.function_name or "<lambda>",
            )
            for generated, origin in converted.ag_source_map.items()
        }
