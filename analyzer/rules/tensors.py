"""Causes where the ranks are at the same line, and what they send differs."""

import collections

import numpy as np

from ...recorder.format.definitions import Member
from .. import wording
from ..model import meaning
from ..model.collectives import Collective
from ..tensorflow import fixes
from .forks import Branch, Cause


def sparse_against_dense(a: Branch, x: Collective, b: Branch, y: Collective) -> Cause | None:
    is_sparse = [row.origin.label.purpose == "sparse" for row in (x, y)]
    dense = (y if is_sparse[0] else x).origin
    if is_sparse[0] != is_sparse[1] and dense.site.op == "all_reduce":
        sparse, other = (a, b) if is_sparse[0] else (b, a)
        name = (x if is_sparse[0] else y).origin.label.members[0].name
    elif found := _missing_from_pack(a, x, b, y) or _missing_from_pack(b, y, a, x):
        sparse, other, name = found
    else:
        return None
    return Cause(
        "sparse_against_dense",
        f"{f'The gradient of {name}' if name else 'A value'} is sparse on {sparse.who} "
        f"and dense on {other.who}.",
        "a sparse gradient is gathered and a dense one is reduced. Use the variable in the same "
        "way on every worker, or pass its gradient through tf.convert_to_tensor on all of them.",
    )


def different_variables(a: Branch, x: Collective, b: Branch, y: Collective) -> Cause | None:
    if (x.origin.label.purpose, y.origin.label.purpose) != ("create", "create"):
        return None
    ours, theirs = _name(x), _name(y)
    is_renamed = meaning.plain_name(ours) == meaning.plain_name(theirs)
    is_swap = ours in _created_later(b) or theirs in _created_later(a)
    if ours == theirs or (is_renamed and not is_swap and x.shape != y.shape):
        return _variable_differs(a, x, b, y)
    for longer, name, other in ((a, theirs, b), (b, ours, a)):
        own = theirs if longer is b else ours
        if (
            name in _created_later(longer)
            and _created_later(other)
            and own not in _created_later(other)
        ):
            summary = f"{longer.who} created {own}, a variable that {other.who} did not."
            return Cause("variable_on_some_ranks", summary, fixes.CREATE_EVERYWHERE, suspect=longer)
    # When the job died here, what each side would have created next is not known.
    how = "variables in a different order" if is_swap else "other variables, or in another order"
    fix = (
        "each new variable is broadcast from the chief, in the order of creation. Create the "
        "same variables in the same order on every worker: iterate over sorted(names), never "
        "over a set."
    )
    if any("/optimizers/" in frame.file for frame in x.origin.stack):
        fix = (
            "the optimizer makes variables of its own for each one that it trains. Freeze the "
            "same layers, and give it the variables in the same order, on every worker."
        )
    summary = f"The ranks create {how}: {ours} on {a.who}, {theirs} on {b.who}."
    return Cause("variable_order", summary, fix)


def different_reads(a: Branch, x: Collective, b: Branch, y: Collective) -> Cause | None:
    labels = x.origin.label, y.origin.label
    if not all(
        label.purpose in ("read", "update") for label in labels
    ) or not meaning.labels_conflict(*labels):
        return None
    ours, theirs = _told_apart(a, x, b, y, 0)
    return Cause(
        "reordered_collectives",
        f"From the same line, {a.who} reduced {ours} and {b.who} reduced {theirs}.",
        fixes.SAME_ORDER,
    )


def different_packs(a: Branch, x: Collective, b: Branch, y: Collective) -> Cause | None:
    labels = x.origin.label, y.origin.label
    if not meaning.labels_conflict(*labels) or not all(label.members for label in labels):
        return None
    what = "gradients" if any(m.variable for label in labels for m in label.members) else "values"
    names = [wording.member_names(label) for label in labels]
    keys = [
        [m.variable or (meaning.plain_name(m.name), m.shape) for m in label.members]
        for label in labels
    ]
    if (
        collections.Counter(keys[0]) == collections.Counter(keys[1])
        or len(keys[0]) == len(keys[1]) == 1
    ):
        at = next((i for i, (p, q) in enumerate(zip(*keys, strict=True)) if p != q), 0)
        ours, theirs = _told_apart(a, x, b, y, at)
        return Cause(
            "pack_order",
            f"The ranks send their {what} in a different order: {ours} of {a.who} "
            f"is added to {theirs} of {b.who}.",
            f"TensorFlow joins {what} into one tensor and never checks their order. List the "
            "variables in the same order on every worker, for instance sorted by name.",
            shifts=False,
        )
    alone = []
    for branch, own, other, own_names in zip((a, b), keys, keys[::-1], names, strict=True):
        surplus = collections.Counter(own) - collections.Counter(other)
        if only := [name for key, name in zip(own, own_names, strict=True) if key in surplus]:
            alone.append(f"only {branch.who} sent {wording.listing(only)}")
    return Cause(
        "pack_members",
        f"The ranks send different {what}: {'; '.join(alone)}.",
        f"every worker must reduce the same {what}. A frozen layer, or a variable that one "
        "worker's loss does not use, drops out: freeze the same layers everywhere, and pass "
        "unconnected_gradients='zero' to tape.gradient.",
        shifts=False,
    )


def different_reductions(a: Branch, x: Collective, b: Branch, y: Collective) -> Cause | None:
    ours, theirs = x.origin.site.reduction, y.origin.site.reduction
    if ours == theirs or not ours or not theirs:
        return None
    return Cause(
        "reduction_differs",
        f"{a.who} asked for the {ours} and {b.who} for the {theirs}, so their results differ.",
        "pass the same reduction on every worker. Check that all of them run the same code "
        "with the same settings.",
        shifts=False,
    )


def different_tensors(a: Branch, x: Collective, b: Branch, y: Collective) -> Cause | None:
    if x.group_size != y.group_size:
        return Cause(
            "group_size_differs",
            f"{a.who} expected a group of {x.group_size} and {b.who} one of {y.group_size}.",
            "every member must pass the same group size: the number of workers times the "
            "devices of each.",
        )
    ops = [meaning.signature(row.origin.site)[0] for row in (x, y)]
    if ops[0] != ops[1]:
        summary = f"{a.who} ran {ops[0]} and {b.who} ran {ops[1]} under the same key."
        return Cause("op_differs", summary, fixes.RUN_EVERYWHERE)
    is_dtype = x.origin.site.dtype != y.origin.site.dtype
    if not is_dtype and x.shape == y.shape:
        return None
    return Cause(
        "dtype_differs" if is_dtype else "shape_differs",
        f"From the same line, {a.who} sent {_tensor(x)} and {b.who} sent {_tensor(y)}.",
        "cast the value to one dtype, and set the same mixed-precision policy on every worker."
        if is_dtype
        else "a collective needs the same shape from every worker. Reduce over the batch axis "
        "first, or pad, or use strategy.gather, which takes unequal lengths.",
        shifts=False,
    )


def _variable_differs(a: Branch, x: Collective, b: Branch, y: Collective) -> Cause | None:
    if _tensor(x) == _tensor(y):
        return None
    name = _name(x) if _name(x) == _name(y) else f"{_name(x)} (or {_name(y)})"
    return Cause(
        "variable_shape",
        f"The variable {name} is {_tensor(x)} on {a.who} and {_tensor(y)} on {b.who}.",
        "every worker must build the same model. Take sizes, such as a vocabulary's, from "
        "shared settings or the whole dataset, not from a worker's own shard, and create "
        "variables in the same order.",
        shifts=False,
    )


def _missing_from_pack(
    a: Branch, x: Collective, b: Branch, y: Collective
) -> tuple[Branch, Branch, str] | None:
    """A member of b's pack that a gathers instead, or was about to."""
    ours, theirs = ({m.variable for m in row.origin.label.members} for row in (x, y))
    for site in a.trace.sites:
        if site.label.purpose == "sparse" and site.label.members[0].variable in theirs - ours - {
            ""
        }:
            return a, b, site.label.members[0].name
    return None


def _told_apart(a: Branch, x: Collective, b: Branch, y: Collective, at: int) -> list[str]:
    """Each side's member at one position. Unnamed variables are all called Variable."""
    labels = x.origin.label, y.origin.label
    names = [wording.member_names(label)[at] for label in labels]
    if names[0] != names[1]:
        return names
    births = (_birth(side, label.members[at]) for side, label in zip((a, b), labels, strict=True))
    return [name + birth for name, birth in zip(names, births, strict=True)]


def _birth(branch: Branch, member: Member) -> str:
    rows = branch.lane.rows
    creates = rows.catalog.creations()
    for index in np.flatnonzero(creates[rows.origin[: branch.index]])[::-1].tolist():
        if member.variable == f"{rows.group_key[index]}/{rows.instance_key[index]}":
            row = rows[index]
            return f" (created at {wording.cite(row.origin.stack)}, instance {row.instance_key})"
    return ""


def _created_later(branch: Branch) -> set[str]:
    rows = branch.lane.rows
    labels = (rows.catalog.origins[i].label for i in set(rows.origin[branch.index + 1 :].tolist()))
    return {label.members[0].name for label in labels if label.purpose == "create"}


def _name(row: Collective) -> str:
    return row.origin.label.members[0].name


def _tensor(row: Collective) -> str:
    return wording.tensor(row.origin.site.dtype, row.shape)


SAME_LINE = (
    sparse_against_dense,
    different_variables,
    different_reads,
    different_packs,
    different_reductions,
    different_tensors,
)
