"""Causes where the ranks took different paths through the program.

The job often dies at the fork, so what came next is seldom known. The loops and conditions
around each side's lines then decide.
"""

import collections
import re

import numpy as np

from ...recorder.format.definitions import Block, Frame, Owner, Relation, Stack
from .. import wording
from ..analysis import symptoms
from ..model import stacks
from ..model.collectives import Collective
from ..tensorflow import fixes
from .forks import Branch, Cause

_LOOKAHEAD = 2000
_CONFIRMING = 16
_RELATIONS = {Relation.INSIDE: "under", Relation.ELSE: "in the else of", Relation.PAST: "past"}
_NAMES_A_RANK = re.compile(r"chief|rank|task|master|worker|leader|primary|is_main|cluster", re.I)


def explain_absence(ran: Branch, row: Collective, other: Branch) -> Cause:
    """`other` never ran the instance: it ended, or went on to other keys."""
    if row.occurrence and other.row and ran.previous and ran.previous.step == row.step:
        return _unequal_steps(ran, row, other)
    if other.row is None and not _made_the_call(ran, row, other):
        if other.times_run(ran.lane.rows.origin[ran.index], other.index) and not _rank_guard(
            row.origin.stack, other.stack
        ):
            return _unequal_steps(ran, row, other)
        return _lone_collective(ran, row, other)
    both_branch = (
        other.row and other.row.origin.site.in_branch and other.row.origin.place != row.origin.place
    )
    suspect = None if both_branch and row.origin.site.in_branch else other
    if row.origin.site.in_branch:
        return Cause(
            "branch_in_graph",
            f"{other.who} took another branch inside {row.origin.function or 'the graph'}(), "
            f"and skipped a collective that {ran.who} ran.",
            fixes.AGREE_ON_CONDITION,
            _conditions(ran, row.origin.stack, ()),
            suspect,
        )
    return Cause(
        "skipped_key",
        f"{other.who} went past instance {row.instance_key} without running it.",
        "a key is used up when its function is called, even if the call fails or a loop in it "
        "makes no turn. Make the same calls on every worker, and stop all of them when one fails. "
        "With keys of your own, pass the same ones everywhere.",
        suspect=other if other.row is None or other.row.instance_key > row.instance_key else None,
    )


def explain_parting(a: Branch, x: Collective, b: Branch, y: Collective) -> Cause:
    if length := _reordered(a, b):
        return Cause(
            "reordered_collectives",
            f"{a.who} and {b.who} ran the same {length} collectives in a different order.",
            fixes.SAME_ORDER,
        )
    for long, row, short in ((a, x, b), (b, y, a)):
        if _left_loop_early(long, row, short):
            return _unequal_steps(long, row, short)
    scores = _detour_score(a, x, b, y), _detour_score(b, y, a, x)
    if scores[0] == scores[1] or _are_alternatives(x.origin.stack, y.origin.stack):
        return Cause(
            "different_collectives",
            f"{a.who} and {b.who} took different paths, and ran different collectives.",
            fixes.AGREE_ON_CONDITION,
            _conditions(a, a.stack, b.stack) + _conditions(b, b.stack, a.stack),
        )
    return _lone_collective(a, x, b) if scores[0] > scores[1] else _lone_collective(b, y, a)


def _lone_collective(ran: Branch, row: Collective, other: Branch) -> Cause:
    label, details = row.origin.label, _conditions(ran, row.origin.stack, other.stack)
    suspect = ran if _is_new_to(other, ran) else None
    fix = fixes.for_lone_collective(row.origin)
    if suspect is None and fix == fixes.RUN_EVERYWHERE:
        fix = fixes.AGREE_ON_CONDITION
    if label.purpose == "create":
        summary = f"{ran.who} created {label.members[0].name}, a variable that {other.who} did not."
        return Cause("variable_on_some_ranks", summary, fix, details, suspect)
    if len(ran.lanes) > len(other.lanes):
        summary = f"{other.who} skipped a collective that {ran.who} ran."
        return Cause("skipped_collective", summary, fixes.AGREE_ON_CONDITION, details)
    extra = _rejoins_after(ran, other) or 1
    what = "a collective" if extra == 1 else f"{extra} collectives"
    summary = f"{ran.who} ran {what} that {other.who} did not."
    return Cause("extra_collective", summary, fix, details, suspect)


def _unequal_steps(long: Branch, row: Collective, short: Branch) -> Cause:
    index = _next_step(long, short)
    origin, step = long.lane.rows.origin[index], long.lane.rows[index].origin
    stop = max(index + 1, long.index + _rejoins_after(long, short))
    more = long.times_run(origin, stop if short.row else len(long.lane.rows))
    fewer = short.times_run(origin, short.index)
    where = f"went on to {wording.cite(short.stack)}" if short.row else "exited"
    parting = stacks.parting(short.stack, row.origin.stack)
    if short.row and parting and parting[0] > stacks.own_frames(short.stack)[-1]:
        frame = short.stack[parting[0]]
        where = f"went on to {wording.location(frame)} in {frame.function}"
    if long.trace.dropped or short.trace.dropped:  # each kept a stretch of its own length
        counts = f"{long.who} began another step"
    elif step.function:
        counts = (
            f"{long.who} began {wording.count(more, 'step')} and {short.who} only "
            f"{wording.count(fewer, 'step')} of {step.function}()"
        )
    elif (fit_step := _step_of_earlier_epochs(long, row)) is not None:
        steps = wording.count(short.times_run(fit_step, short.index), "step")
        function = long.lane.rows.catalog.origins[fit_step].function
        summary = (
            f"After {steps} of {function}(), {long.who} began another epoch and "
            f"{short.who} {where}."
        )
        return Cause("unequal_steps", summary, fixes.EQUAL_EPOCHS)
    else:
        counts = (
            f"{long.who} came {wording.count(more, 'time')}, and {short.who} only "
            f"{wording.count(fewer, 'time')}, to the collective at {wording.cite(step.stack)}"
        )
    loops = [(f, b) for f, b in _own_blocks(row.origin.stack, short.stack) if b.is_loop]
    details = tuple(f"The loop is `{b.source}` ({_at(f, b)})." for f, b in loops[-1:])
    summary = f"{counts}; then {short.who} {where}."
    return Cause("unequal_steps", summary, fixes.EQUAL_STEPS, details)


def _next_step(long: Branch, short: Branch) -> int:
    """The row to count steps by: an epoch may begin with eager collectives, such as a reset."""
    rows = long.lane.rows
    for index in range(long.index, min(long.index + _CONFIRMING, len(rows))):
        if rows[index].origin.function and long.meanings[index] in short.meanings[: short.index]:
            return index
    return long.index


def _step_of_earlier_epochs(long: Branch, row: Collective) -> int | None:
    """The origin of fit's training step, if `row` is the reset that opens another epoch."""
    if all(frame.function != "reset_metrics" for frame in row.origin.stack):
        return None
    epochs = {loop for loop in _loops(row.origin.stack) if loop[1] == "fit"}
    rows = long.lane.rows
    for number in dict.fromkeys(rows.origin[: long.index].tolist()):
        origin = rows.catalog.origins[number]
        if origin.function and epochs & _loops(origin.stack):
            return int(number)
    return None


def _made_the_call(ran: Branch, row: Collective, other: Branch) -> bool:
    """Whether `other`, which has ended, made the call in which `ran` met this collective."""
    if not row.origin.function or ran.trace.dropped or other.trace.dropped:
        return False
    calls = int(np.searchsorted(ran.trace.call_seqs, row.seq))
    failed = symptoms.caught_error(other.trace, other.previous.seq if other.previous else 0, np.inf)
    return row.origin.site.in_branch and len(other.trace.call_seqs) >= calls and not failed


def _reordered(a: Branch, b: Branch) -> int:
    """The length of a stretch that both ran, in two orders, and after which they were level."""
    balance: collections.Counter[int] = collections.Counter()
    ours, theirs = a.ahead[:_LOOKAHEAD].tolist(), b.ahead[:_LOOKAHEAD].tolist()
    for length, (x, y) in enumerate(zip(ours, theirs, strict=False), 1):
        for token, change in ((x, 1), (y, -1)):
            balance[token] += change
            if not balance[token]:
                del balance[token]
        if not balance:
            # In a loop, one skipped collective also looks like a swap, at every turn.
            level = ours[length : length + 1] == theirs[length : length + 1]
            return length if level or (len(a.ahead) == len(b.ahead) and _both_finished(a, b)) else 0
    return 0


def _both_finished(a: Branch, b: Branch) -> bool:
    return not len(a.lane.rows.unfinished) and not len(b.lane.rows.unfinished)


def _rejoins_after(detour: Branch, other: Branch) -> int:
    """After how many collectives of its own `detour` went on with what `other` ran; 0 if never."""
    ours, theirs = detour.ahead[:_LOOKAHEAD], other.ahead[:_CONFIRMING]
    for skip in np.flatnonzero(ours[1:] == theirs[0]).tolist() if len(theirs) else ():
        rest = ours[skip + 1 :][: len(theirs)]
        if np.array_equal(rest, theirs[: len(rest)]):
            return int(skip + 1)
    return 0


def _is_new_to(other: Branch, branch: Branch) -> bool:
    return int(branch.ahead[0]) not in other.meanings


def _left_loop_early(long: Branch, row: Collective, short: Branch) -> bool:
    if long.previous is None or int(long.ahead[0]) not in long.meanings[: long.index]:
        return False
    left = (_loops(row.origin.stack) & _loops(long.previous.origin.stack)) - _loops(short.stack)
    if not left or _rank_guard(short.stack, row.origin.stack):
        return False
    # The other reading: both finished the loop, `short` made a detour, and `long` began it anew.
    could_begin_anew = bool(_loops(row.origin.stack) & _loops(short.stack))
    if could_begin_anew and _is_new_to(long, short):
        is_optional = any(
            f.owner == Owner.USER for f, _ in _own_blocks(short.stack, row.origin.stack)
        )
        return not is_optional and not _enters_user_code(short.stack, row.origin.stack)
    return True


def _detour_score(a: Branch, x: Collective, b: Branch, y: Collective) -> int:
    """How much `a` looks like the side that ran something extra."""
    ours, theirs = x.origin.stack, y.origin.stack
    signs = (
        (8, _rank_guard(ours, theirs)),
        (4, _rejoins_after(a, b)),
        (3, _is_new_to(b, a)),
        (2, any(_is_parting_frame(f, ours, theirs) for f, _ in _own_blocks(ours, theirs))),
        (2, _enters_user_code(ours, theirs)),
        (1, _comes_first(a, ours, theirs)),
    )
    return sum(weight for weight, present in signs if present)


def _is_parting_frame(frame: Frame, ours: Stack, theirs: Stack) -> bool:
    parting = stacks.parting(ours, theirs)
    return parting is not None and ours[parting[0]] is frame


def _enters_user_code(ours: Stack, theirs: Stack) -> bool:
    """The paths part inside the framework, and ours alone leads to a callback."""
    parting = stacks.parting(ours, theirs)
    if parting is None or ours[parting[0]].owner != Owner.FRAMEWORK:
        return False
    inner = ours[parting[0] :], theirs[parting[1] :]
    has_user_frame = [any(frame.owner != Owner.FRAMEWORK for frame in stack) for stack in inner]
    return has_user_frame == [True, False]


def _comes_first(branch: Branch, ours: Stack, theirs: Stack) -> bool:
    """Going on from the last shared collective, the other side passed over our line."""
    parting = stacks.parting(ours, theirs)
    if parting is None:
        return False
    here, there = ours[parting[0]], theirs[parting[1]]
    before = branch.previous.origin.stack[parting[0] :][:1] if branch.previous else ()
    start = before[0].line if before and before[0].function == here.function else 0
    is_sooner = (here.line < start, here.line) < (there.line < start, there.line)
    return here.function == there.function and is_sooner


def _are_alternatives(ours: Stack, theirs: Stack) -> bool:
    """An `if` and its `else`."""
    return any(
        a.source == b.source and {a.relation, b.relation} == {Relation.INSIDE, Relation.ELSE}
        for _, a in _own_blocks(ours, theirs)
        for _, b in _own_blocks(theirs, ours)
    )


def _loops(stack: Stack) -> set[tuple[stacks.Place, str, str]]:
    place, start = stacks.place_of(stack), stacks.launcher_depth(stack)
    return {
        (
            place[:depth],
            frame.function,
            f"{block.line if frame.owner == Owner.USER else 0} {block.source}",
        )
        for depth, frame in enumerate(stack[start:])
        for block in frame.blocks
        if block.is_loop
    }


def _own_blocks(ours: Stack, theirs: Stack) -> list[tuple[Frame, Block]]:
    """The loops and conditions around our line that are not around theirs, outermost first."""
    parting = stacks.parting(ours, theirs)
    if parting is None:
        return (
            [] if theirs else [(f, b) for f in ours for b in f.blocks if f.owner != Owner.FRAMEWORK]
        )
    shared = theirs[parting[1]].blocks
    return [
        (frame, block)
        for depth, frame in enumerate(ours[parting[0] :])
        for block in frame.blocks
        if (depth or block not in shared) and frame.owner != Owner.FRAMEWORK
    ]


def _rank_guard(ours: Stack, theirs: Stack) -> bool:
    return any(
        not b.is_loop and _NAMES_A_RANK.search(b.source) for _, b in _own_blocks(ours, theirs)
    )


def _conditions(branch: Branch, ours: Stack, theirs: Stack) -> tuple[str, ...]:
    guards = [(f, b) for f, b in _own_blocks(ours, theirs) if not b.is_loop]
    guards.sort(key=lambda guard: not _NAMES_A_RANK.search(guard[1].source))
    return tuple(
        f"{branch.who} got there {_RELATIONS[b.relation]} `{b.source}` ({_at(f, b)})."
        for f, b in guards[:1]
    )


def _at(frame: Frame, block: Block) -> str:
    return f"{stacks.file_name(frame.file)}:{block.line}"
