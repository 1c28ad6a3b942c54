"""The probe ops: C kernels where they were built, PyFunc otherwise."""

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from tensorflow.core.framework import attr_value_pb2, types_pb2
from tensorflow.python.eager import context
from tensorflow.python.framework import device as device_spec
from tensorflow.python.ops import script_ops

from .. import session
from ..format.cluster import Cluster
from ..writing import native_sink
from ..writing.sink import Keys, Probe, Sink
from .kinds import local_name

BEGIN, END = "TracediffBegin", "TracediffEnd"
_LIBRARIES = (
    "python/_pywrap_tensorflow_internal.so",
    "libtensorflow_cc.so.2",
    "libtensorflow_framework.so.2",
)
_INT32, _INT64 = types_pb2.DT_INT32, types_pb2.DT_INT64

# TensorFlow holds Python functions weakly. There are only as many as there are sites.
_python_probes: dict[object, tuple[str, Callable[..., Any]]] = {}
own_task = Cluster()


class Op(NamedTuple):
    type: str
    attributes: dict[str, Any]  # of int, bytes and lists of dtype enums
    output: str = ""  # as a function body names it

    def attribute_values(self) -> dict[str, Any]:
        value = attr_value_pb2.AttrValue
        values = {"_XlaCompile": value(b=False)}  # or auto-clustering would try to compile us
        for name, given in self.attributes.items():
            if isinstance(given, list):
                values[name] = value(list=value.ListValue(type=given))
            elif isinstance(given, bytes):
                values[name] = value(s=given)
            else:
                values[name] = value(type=given) if name == "T" else value(i=given)
        return values


def install() -> None:
    library = native_sink.library()
    root = os.path.dirname(os.path.dirname(sys.modules["tensorflow.python"].__file__ or ""))
    for name in _LIBRARIES if library else ():
        try:
            loaded = ctypes.CDLL(os.path.join(root, name), mode=os.RTLD_NOLOAD | os.RTLD_LAZY)
        except OSError:
            continue
        if library and library.td_register_ops(ctypes.c_void_p(loaded._handle)):
            session.probe_kind = "c"
            return


def is_native() -> bool:
    return session.probe_kind == "c"


def reads_tensor(device: str) -> bool:
    """Whether the probe can look at the tensor itself. From a GPU that would copy it."""
    name = local_name(device)
    on_cpu = name.startswith("CPU") if name else not context.context().num_gpus()
    return is_native() and on_cpu


def host_device(device: str) -> str:
    name = local_name(device)
    if not name or name.startswith("CPU"):
        return device
    spec = device_spec.DeviceSpec.from_string(device)
    return str(spec.replace(device_type="CPU", device_index=0).to_string())


def is_remote(device: str) -> bool:
    """Another process would not know our ops."""
    if not device.startswith("/job:"):
        return False
    spec = device_spec.DeviceSpec.from_string(device)
    ours = spec.job == own_task.task_type and spec.task in (None, own_task.task_index)
    return not ours and spec.job != "localhost"


def begin_op(probe: Probe, dtype: int, is_shape: bool) -> Op:
    """Takes a value, or its shape, and the three keys. Gives a ticket."""
    if is_native():
        attributes = {"site": probe.site, "slot": probe.slot, "device_id": probe.device}
        return Op(BEGIN, {"T": dtype, **attributes, "is_shape": int(is_shape)}, "ticket:0")

    def begin(sink: Sink, shape: Any, *keys: Any) -> Any:
        scalars = Keys(*(int(key.flat[0]) if key.size else 0 for key in keys))
        return np.array(sink.begin(probe, scalars, shape.ravel().tolist()), np.int64)

    return _python_op(probe, begin, [dtype, _INT32, _INT32, _INT32], np.zeros(2, np.int64))


def end_op() -> Op:
    if is_native():
        return Op(END, {})
    return _python_op(END, lambda sink, ticket: sink.end(tuple(ticket.tolist())), [_INT64], None)


def set_slot_op() -> Op:
    if is_native():
        return Op("TracediffSetSlot", {})
    return _python_op("slot", lambda sink, pair: sink.set_slot(*pair.tolist()), [_INT64], None)


def _python_op(key: object, write: Callable[..., Any], inputs: list[int], default: Any) -> Op:
    @session.guarded
    def record(*values: Any) -> Any:
        return write(session.recording().sink, *values)

    def run(*values: Any) -> Any:
        result = record(*values)
        return default if result is None else result

    if key not in _python_probes:
        _python_probes[key] = script_ops._py_funcs.insert(run), run
    outputs = [] if default is None else [_INT64]
    token = _python_probes[key][0].encode()
    return Op("PyFunc", {"token": token, "Tin": inputs, "Tout": outputs}, "output:0")


def is_probe(node: Any) -> bool:
    if node.op != "PyFunc":
        return bool(node.op in (BEGIN, END))
    token = node.attr["token"].s.decode()
    return any(token == ours for ours, _ in _python_probes.values())
