"""Making a copy of a function, and of the functions it calls, with probes added."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorflow.core.framework import function_pb2, node_def_pb2, types_pb2
from tensorflow.python.framework import dtypes, tensor_util

from ..format.definitions import Stack
from ..writing.recording import Recording
from . import kinds, origins, probes

COPY_MARK = "_tracediff"
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_copy_numbers = itertools.count()


class Inherited(NamedTuple):
    """What a function's body inherits from the nodes that call it."""

    stack: Stack = ()
    device: str = ""
    in_branch: bool = False


class FunctionTable:
    """The context's functions, each fetched at most once."""

    def __init__(self, ctx: Any) -> None:
        self._ctx = ctx
        self._definitions: dict[str, Any] = {}
        self._is_function: dict[str, bool] = {}
        self._holds: dict[str, bool] = {}

    def definition(self, name: str) -> Any:
        if name not in self._definitions:
            self._definitions[name] = self._ctx.get_function_def(name)
        return self._definitions[name]

    def is_function(self, name: str) -> bool:
        if name not in self._is_function:
            self._is_function[name] = bool(name) and self._ctx.has_function(name)
        return self._is_function[name]

    def holds_collectives(self, name: str) -> bool:
        if name not in self._holds:
            self._holds[name] = False  # a function may call itself
            self._holds[name] = self.is_function(name) and any(
                node.op in kinds.KINDS
                or node.op in kinds.UNSEEN
                or self.holds_collectives(node.op)
                or any(self.holds_collectives(f.name) for f in _function_attributes(node))
                for node in self.definition(name).node_def
            )
        return self._holds[name]


class Copier:
    """Copies are collected in `copies`, callees first, for the caller to register."""

    def __init__(
        self, functions: FunctionTable, recording: Recording, slot: int, default_device: str
    ):
        self.copies: list[Any] = []
        self.uses_default_device = False
        self._functions = functions
        self._recording = recording
        self._slot = slot
        self._default_device = default_device
        self._in_progress: dict[str, str] = {}

    def copy(self, name: str, inherited: Inherited) -> str:
        """The name to call in place of `name`."""
        if name in self._in_progress:
            return self._in_progress[name]
        if not self._functions.holds_collectives(name):
            return name
        original = self._functions.definition(name)
        if _is_compiled(original):
            self._recording.blind_spot("collectives compiled by XLA", inherited.stack)
            return name
        function = function_pb2.FunctionDef()
        function.CopyFrom(original)
        function.signature.name = f"{name}{COPY_MARK}{next(_copy_numbers)}"
        function.signature.is_stateful = True
        self._in_progress[name] = function.signature.name
        ends = {}
        for node in list(function.node_def):
            if node.op in kinds.KINDS:
                if end := self._add_probes(function, node, origins.find(name, node), inherited):
                    ends[node.name] = end
            elif node.op in kinds.UNSEEN:
                self._recording.blind_spot(kinds.UNSEEN[node.op], inherited.stack)
            else:
                self._redirect_calls(name, node, inherited)
        _wait_for_ends(function, ends)
        del self._in_progress[name]
        self.copies.append(function)
        return str(function.signature.name)

    def _redirect_calls(self, function: str, node: Any, inherited: Inherited) -> None:
        holds = self._functions.holds_collectives
        callees = [callee for callee in _function_attributes(node) if holds(callee.name)]
        if not callees and not holds(node.op):
            return
        inner = Inherited(
            inherited.stack + origins.find(function, node).stack,
            _merge(node.device, inherited.device),
            inherited.in_branch or node.op in _BRANCHES,
        )
        if "Dataset" in node.op and not holds(node.op):  # its graph may be sent elsewhere
            self._recording.blind_spot("collectives inside tf.data", inner.stack)
        elif _is_compiled(node):
            self._recording.blind_spot("collectives compiled by XLA", inner.stack)
        else:
            node.op = self.copy(node.op, inner)
            for callee in callees:
                callee.name = self.copy(callee.name, inner)

    def _add_probes(
        self, function: Any, node: Any, origin: kinds.Provenance, inherited: Inherited
    ) -> str:
        """Returns the name of the end probe, if one was added."""
        kind = kinds.KINDS[node.op]
        origin = origin._replace(stack=inherited.stack + origin.stack)
        device = _merge(node.device, inherited.device)
        if not kinds.local_name(device):
            self.uses_default_device = True
            device = _merge(device, self._default_device)
        if probes.is_remote(device):
            self._recording.blind_spot(
                "collectives on the devices of another process", origin.stack
            )
            return ""
        dtype = node.attr["T"].type
        site = kinds.make_site(
            kind, dtype, device, lambda name: node.attr[name].s, origin, inherited.in_branch
        )
        nodes = _Nodes(function, node, probes.host_device(device) if node.device else "")
        given = dict(zip(kind.inputs, node.input, strict=False))
        keys = [given.get(key) or nodes.constant(key, node.attr[key].i) for key in kinds.KEYS]
        is_shape = not ("input" in given and probes.reads_tensor(device))
        controls = [name for name in node.input if name.startswith("^")]
        if not is_shape:
            value = given["input"]
        elif "input" in given:
            value, dtype = nodes.shape_of(given["input"], dtype), types_pb2.DT_INT64
            # A known shape is folded to a constant, which would not wait for the input.
            if ":" in given["input"]:
                controls.append("^" + given["input"].partition(":")[0])
        elif "shape" in given:
            wide = "Tshape" in node.attr and node.attr["Tshape"].type == types_pb2.DT_INT64
            value, dtype = given["shape"], types_pb2.DT_INT64 if wide else types_pb2.DT_INT32
        else:
            dims = [dim.size for dim in node.attr["shape"].shape.dim]
            value, dtype = nodes.constant("shape", dims, dtypes.int64), types_pb2.DT_INT64
        op = probes.begin_op(self._recording.probe(site, self._slot), dtype, is_shape)
        begin = nodes.add("begin", op, [value, *keys, *controls])
        end = nodes.add("end", probes.end_op(), [f"{begin.name}:{op.output}", f"^{node.name}"])
        node.input.append(f"^{begin.name}")
        return str(end.name)


class _Nodes:
    """Adds the nodes that serve one collective."""

    def __init__(self, function: Any, collective: Any, device: str) -> None:
        self._function = function
        self._collective = collective
        self._device = device

    def add(self, role: str, op: probes.Op, inputs: list[str]) -> Any:
        node = node_def_pb2.NodeDef(
            name=f"{self._collective.name}/{COPY_MARK[1:]}_{role}",
            op=op.type,
            input=inputs,
            device=self._device,
            attr=op.attribute_values(),
        )
        self._function.node_def.append(node)
        return self._function.node_def[-1]

    def constant(self, role: str, value: Any, dtype: Any = dtypes.int32) -> str:
        node = self.add(role, probes.Op("Const", {}), [])
        node.attr["dtype"].type = dtype.as_datatype_enum
        node.attr["value"].tensor.CopyFrom(tensor_util.make_tensor_proto(value, dtype))
        return f"{node.name}:output:0"

    def shape_of(self, tensor: str, dtype: int) -> str:
        node = self.add("shape", probes.Op("Shape", {"T": dtype}), [tensor])
        node.attr["out_type"].type = types_pb2.DT_INT64
        node.device = self._collective.device
        return f"{node.name}:output:0"


def _wait_for_ends(function: Any, ends: dict[str, str]) -> None:
    """Whatever consumes or returns a collective also waits for its end probe."""
    if not ends:
        return
    own = set(ends.values())
    for node in function.node_def:
        if node.name not in own:
            producers = {name.lstrip("^").partition(":")[0] for name in node.input}
            node.input.extend(f"^{ends[name]}" for name in sorted(producers & ends.keys()))
    returned = {name.partition(":")[0] for name in function.ret.values()}
    for name in sorted((returned | set(function.control_ret.values())) & ends.keys()):
        output = f"{COPY_MARK[1:]}_end_{len(function.control_ret)}"
        function.signature.control_output.append(output)
        function.control_ret[output] = ends[name]


def _function_attributes(node: Any) -> Iterator[Any]:
    for value in node.attr.values():
        held = value.WhichOneof("value")
        if held == "func":
            yield value.func
        elif held == "list":
            yield from value.list.func


def _is_compiled(node_or_function: Any) -> bool:
    attributes = node_or_function.attr
    return "_tpu_replicate" in attributes or (
        "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b
    )


def _merge(device: str, outer: str) -> str:
    return device if kinds.local_name(device) or not outer else outer
