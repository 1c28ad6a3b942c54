"""The norm of what a replica sends, taken before the reduction mixes it with the others'."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tensorflow.core.framework import types_pb2
from tensorflow.python.framework import dtypes

from ...format import wire
from ...format.definitions import Entry, Label, Layout, Member, Phase, Role, Site
from ...writing.recording import Recording
from .. import kinds, probes, runtime
from ..nodes import Nodes, Op, producer
from . import counter, definitions, fetching, summary_graph

_GRADIENTS = ("gradients", "sparse")
_EARLY_STEPS = 64  # as in native/values.c
_FLOAT = dtypes.float32
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


class Writer:
    """Writes the norms of one layout, step after step. native/values.c is its twin."""

    def __init__(self, recording: Recording, device: str, entries: Sequence[Entry]) -> None:
        self.size = len(entries)
        self.layout = definitions.layout_id(recording, Layout(device, tuple(entries)))
        self.gradients = sum(entry.role == Role.GRADIENT for entry in entries)  # they come first
        # Each member's own norm is kept now and then, at about a byte a step.
        self.period = 1 << (4 * self.size + 32).bit_length()
        self._recording = recording
        self._not_finite: list[int] = []

    def write(self, step: int, halves: Any) -> None:
        squares = [2 * half for half in halves.tolist()]
        if self.gradients:
            total = sum(squares[: self.gradients])
            packed = struct.pack("<Bf", 3 << 3 | 5, math.inf if total > _LARGEST_FLOAT else total)
            body = wire.field(1, self.layout) + wire.field(2, step) + packed
            self._recording.sink.record(wire.NORMS, body)
        not_finite = [i for i, square in enumerate(squares) if not square <= _LARGEST_FLOAT]
        is_due = self.gradients > 1 and (step <= _EARLY_STEPS or step % self.period == 0)
        if is_due or not_finite != self._not_finite:
            self._not_finite = not_finite
            summary = {"layout": self.layout, "step": step, "phase": Phase.SENT, "squares": squares}
            self._recording.write(summary=summary)

    def op(self) -> Op:
        if probes.is_native():
            return Op("TracediffNorms", {"numbers": [self.layout, self.gradients, self.period]})
        return probes.python_op(
            self, lambda halves: self.write(counter.current(), halves), [_FLOAT]
        )


class Probed(NamedTuple):
    node: Any
    site: Site
    device: str  # as asked for, which the site's may not be


def is_gradient(label: Label) -> bool:
    return label.purpose in _GRADIENTS and any(member.name for member in label.members)


def is_summarised(site: Site) -> bool:
    is_sparse = site.op == "all_gather" and site.label.purpose == "sparse"
    return bool((site.op == "all_reduce" or is_sparse) and dtypes.as_dtype(site.dtype).is_floating)


def add_norms(
    recording: Recording, function: Any, probed: Sequence[Probed], guess: bool, can_return: bool
) -> list[Writer]:
    """Add one vector of norms for each device. An accelerator's is returned, where that can be.

    Gives the writers of the added outputs. With `guess`, unnamed arrays count as gradients.
    """
    by_name = {node.name: node for node in function.node_def}
    returned: list[Writer] = []
    for device in dict.fromkeys(item.site.device for item in probed):
        own = [item for item in probed if item.site.device == device and is_summarised(item.site)]
        members = [member for item in own for member in _members(item, by_name, guess)]
        if not members:
            continue
        members.sort(key=lambda member: member[0].role != Role.GRADIENT)
        first = own[0].node
        nodes = Nodes(
            function,
            "tracediff_norms",
            first.device,
            "" if kinds.local_name(first.device) else first.name,
        )
        halves = [
            summary_graph.half_square(nodes, tensor, dtypes.as_dtype(entry.dtype))
            for entry, tensor in members
        ]
        packed = nodes.add(Op("Pack", {"T": _FLOAT, "N": len(halves), "axis": 0}), *halves)
        writer = Writer(recording, device, [entry for entry, _ in members])
        if can_return and not device.startswith("CPU"):
            output = f"tracediff_norms_{len(returned)}"
            function.signature.output_arg.add(name=output, type=types_pb2.DT_FLOAT)
            function.ret[output] = packed
            returned.append(writer)
            continue
        if not probes.is_native():
            nodes = Nodes(function, "tracediff_norms", probes.host_device(own[0].device))
        nodes.must_run(nodes.add(writer.op(), packed))
    return returned


def eager_writer(recording: Recording, site: Site, guess: bool) -> Writer:
    member = site.label.members[0] if site.label.members else Member()
    return Writer(recording, site.device, [_entry(site, member, guess)])


def write_eager(writer: Writer, value: Any) -> None:
    step = counter.current()
    if kinds.local_name(value.device).startswith("CPU"):
        flat = value._numpy().reshape(-1).astype(np.float32, copy=False)
        with np.errstate(all="ignore"):
            writer.write(step, np.einsum("i,i", flat, flat).reshape(1) / 2)
        return
    for op in (
        *[Op("Cast", {"SrcT": value.dtype, "DstT": _FLOAT, "Truncate": False})]
        * (value.dtype != _FLOAT),
        Op("L2Loss", {"T": _FLOAT}),
        Op("Pack", {"T": _FLOAT, "N": 1, "axis": 0}),
    ):
        (value,) = runtime.execute(op.type, value.device, [value], 1, op.eager_attributes())
    fetching.later(value, 1, functools.partial(writer.write, step))


def _members(item: Probed, by_name: dict[str, Any], guess: bool) -> list[tuple[Entry, str]]:
    """A pack is the concatenation of its members, last first."""
    members, sent = item.site.label.members, item.node.input[0]
    pack = by_name.get(producer(sent))
    if (
        len(members) > 1
        and pack is not None
        and pack.op == "ConcatV2"
        and pack.attr["N"].i == len(members)
    ):
        tensors = pack.input[: len(members)][::-1]
        return [(_entry(item.site, m, guess), t) for m, t in zip(members, tensors, strict=True)]
    return [(_entry(item.site, members[0] if len(members) == 1 else Member(), guess), sent)]


def _entry(site: Site, member: Member, guess: bool) -> Entry:
    is_guessed = guess and site.label.purpose in ("", "values") and member.shape != ""
    role = Role.GRADIENT if is_gradient(site.label) or is_guessed else Role.OTHER
    return Entry(member.name, member.variable, member.shape, site.dtype, role, stack=site.stack)
