"""Eager collectives, caught where every Python wrapper and tf.raw_ops hands them to C++."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tensorflow.python.eager import context, core, execute, record
from tensorflow.python.framework import dtypes, ops, tensor_shape
from tensorflow.python.ops import gen_array_ops, gen_collective_ops

from .. import session
from ..writing.sink import Keys, Probe
from . import callers, kinds, labels, probes
from .patching import Function, private_view, wrap

Finish = Callable[[], None]
# The fast path may give up after we have written the begin. The slow path then carries on.
_handed_over = threading.local()


def install() -> None:
    @wrap(private_view(gen_collective_ops, "pywrap_tfe"), "TFE_Py_FastPathExecute")
    def fast_path(original: Function, ctx: Any, op: str, name: Any, *args: Any) -> Any:
        kind = kinds.KINDS.get(op)
        inputs = list(args[: len(kind.inputs)]) if kind else []
        if kind and "shape" in kind.inputs and isinstance(inputs[-1], (list, tuple)):
            inputs += inputs.pop()
        if not session.failed and not all(map(_is_plain, inputs)):
            # Let TensorFlow convert variables and lists, once, before we look at them.
            raise core._FallbackException("inputs need converting")
        finish = _begin(op, args, args)
        try:
            return _run(finish, original, ctx, op, name, *args)
        except core._FallbackException:
            _handed_over.finish = finish
            raise

    @wrap(private_view(gen_collective_ops, "_execute"), "execute")
    def slow_path(original: Function, op: bytes, count: int, **kwargs: Any) -> Any:
        finish = vars(_handed_over).pop("finish", None)
        if not finish and all(map(_is_plain, kwargs["inputs"])):
            finish = _begin(op.decode(), kwargs["inputs"], kwargs["attrs"] or ())
        return _run(finish, original, op, count, **kwargs)


def run_op(op: probes.Op, inputs: Sequence[Any], outputs: int = 0) -> Any:
    """Queue a probe behind the ops that async mode has yet to run."""
    attributes = tuple(item for pair in op.attributes.items() for item in pair)
    with ops.device("CPU:0"):
        tensors = [ops.convert_to_tensor(value) for value in inputs]
        return execute.execute(op.type, outputs, tensors, attributes or None, context.context())


def _is_plain(value: Any) -> bool:
    return isinstance(value, (ops.EagerTensor, int, np.integer))


def _run(finish: Finish | None, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        result = original(*args, **kwargs)
    except core._FallbackException:
        raise
    except Exception as error:
        if finish:
            _record_error(error)
        raise
    if finish:
        session.guarded(finish)()
    return result


@session.guarded
def _record_error(error: Exception) -> None:
    if isinstance(error, core._NotOkStatusException):  # becomes an OpError one frame up
        error = core._status_to_exception(error)
    callers.record_raised(error, in_collective=True)


@session.guarded
def _begin(op: str, inputs: Sequence[Any], attributes: Sequence[Any]) -> Finish | None:
    if op not in kinds.KINDS and op not in kinds.UNSEEN:
        return None
    recording = session.recording()
    logical = callers.logical_frames()
    origin = labels.origin_of(logical)
    if op in kinds.UNSEEN:
        recording.blind_spot(kinds.UNSEEN[op], origin.stack)
        return None
    kind, ctx = kinds.KINDS[op], context.context()
    first_name = next(i for i, item in enumerate(attributes) if isinstance(item, str))
    given = dict(zip(attributes[first_name::2], attributes[first_name + 1 :: 2], strict=True))
    given.update(zip(kind.inputs, inputs, strict=False))
    value = given.get("input")
    if isinstance(value, (int, np.integer)):
        value = given["input"] = ops.convert_to_tensor(value)
    device = ctx.device_name
    if probes.is_remote(device):
        recording.blind_spot("collectives on the devices of another process", origin.stack)
        return None
    if not kinds.local_name(device) and value is not None:
        device = value.device
    try:
        dtype = given["T"] if value is None else value.dtype
        site = kinds.make_site(kind, dtype, device, given.get, origin)
        if not ctx.is_async():
            keys = Keys(*(int(np.ravel(given[name])[0]) for name in kinds.KEYS))
            dims = _received_dims(given["shape"]) if value is None else value.shape.as_list()
    except (TypeError, ValueError, IndexError):  # bad arguments, which TensorFlow will name
        return None
    callers.note_asker(recording, logical)
    probe = recording.probe(site)
    if ctx.is_async():
        return _queue_probes(probe, given)
    ticket = recording.sink.begin(probe, keys, dims)
    return lambda: recording.sink.end(ticket)


def _shape(given: dict[str, Any]) -> Any:
    if "input" in given:
        return gen_array_ops.shape(given["input"], out_type=dtypes.int64)
    shape = given["shape"]
    if isinstance(shape, ops.EagerTensor):
        return shape
    return ops.convert_to_tensor(_received_dims(shape), dtypes.int64)


def _received_dims(shape: Any) -> list[int]:
    return [int(dim) for dim in tensor_shape.as_shape(shape).as_list()]


def _queue_probes(probe: Probe, given: dict[str, Any]) -> Finish:
    with record.stop_recording():
        shape = _shape(given)
    begin = probes.begin_op(probe, shape.dtype.as_datatype_enum, is_shape=True)
    ticket = run_op(begin, [shape, *(given[name] for name in kinds.KEYS)], outputs=1)

    def finish() -> None:
        # An op that has already failed poisons the queue. The job hears of it by itself.
        with contextlib.suppress(Exception):
            run_op(probes.end_op(), ticket)

    return finish
