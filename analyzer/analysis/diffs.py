"""Two ranks side by side: as TensorFlow paired their collectives, or by what they mean."""

from dataclasses import dataclass

import numpy as np

from ..model.catalog import Array
from ..model.collectives import Collectives, mix
from ..model.trace import Trace
from .alignment import Comparison, Lane

GAP = -1
_WINDOW, _CONFIRMING, _MOST_HUNKS = 400, 4, 200


@dataclass(frozen=True, eq=False)
class Diff:
    """Each row holds an index into each side, or GAP."""

    sides: tuple[Collectives, Collectives]
    left: Array
    right: Array
    differs: Array

    def __len__(self) -> int:
        return len(self.left)

    def either(self, side_values: tuple[Array, Array]) -> tuple[Array, Array]:
        """Each side's values by row, with -1 in its gaps."""
        left, right = (np.append(values.astype(np.int64), -1) for values in side_values)
        return left[self.left], right[self.right]

    def patterns(self) -> Array:
        """Equal for rows that repeat one another, as the steps of a loop do."""
        return mix(*self.either((self.sides[0].meanings, self.sides[1].meanings)), self.differs)


def by_key(first: Trace, second: Trace) -> Diff:
    a, b = first.instances, second.instances
    comparison = Comparison(Lane(first, a), Lane(second, b))
    partner = comparison.partner
    paired = np.full(len(b), GAP)
    paired[partner[partner >= 0]] = np.flatnonzero(partner >= 0)
    alone = np.flatnonzero(paired == GAP)
    # What only the second ran goes after its last pair, and after lower keys of the first.
    at = np.maximum.accumulate(np.append(GAP, paired))[alone] + 1
    for number, index in enumerate(alone[:_WINDOW].tolist()):
        while (
            at[number] < len(a)
            and partner[at[number]] == GAP
            and a.instance_key[at[number]] < b.instance_key[index]
        ):
            at[number] += 1
    at = np.maximum.accumulate(at)
    left, right = np.insert(np.arange(len(a)), at, GAP), np.insert(partner, at, alone)
    differs = np.insert(comparison.conflicting_rows(), at, True) | (right == GAP)
    return Diff((a, b), left, right, differs)


def by_meaning(paired: Diff) -> Diff:
    """Follows the pairing by key up to its first difference, and diffs the rest as sequences."""
    a, b = paired.sides
    agreed = int(np.argmax(paired.differs)) if paired.differs.any() else len(paired)
    rest_a, rest_b = (side[agreed:][side[agreed:] != GAP] for side in (paired.left, paired.right))
    ours, theirs = a.meanings[rest_a], b.meanings[rest_b]
    left, right = [paired.left[:agreed]], [paired.right[:agreed]]

    def emit(from_a: Array, from_b: Array) -> None:
        length = max(len(from_a), len(from_b))
        for column, rows in ((left, from_a), (right, from_b)):
            column.append(np.append(rows, np.full(length - len(rows), GAP)))

    i = j = 0
    for _ in range(_MOST_HUNKS):
        common = min(len(ours) - i, len(theirs) - j)
        unequal = np.flatnonzero(ours[i : i + common] != theirs[j : j + common])
        equal = int(unequal[0]) if len(unequal) else common
        emit(rest_a[i : i + equal], rest_b[j : j + equal])
        i, j = i + equal, j + equal
        skips = _resume(ours[i : i + _WINDOW].tolist(), theirs[j : j + _WINDOW].tolist())
        if skips is None:
            break
        emit(rest_a[i : i + skips[0]], rest_b[j : j + skips[1]])
        i, j = i + skips[0], j + skips[1]
    emit(rest_a[i:], rest_b[j:])
    diff = Diff((a, b), np.concatenate(left), np.concatenate(right), np.zeros(0, bool))
    contents = diff.either((mix(a.meanings, a.shape_hash), mix(b.meanings, b.shape_hash)))
    differs = contents[0] != contents[1]
    differs[:agreed] = False
    return Diff((a, b), diff.left, diff.right, differs)


def _resume(ours: list[int], theirs: list[int]) -> tuple[int, int] | None:
    """The fewest items to pass over, on each side, for the two to match again."""
    for confirming in (_CONFIRMING, 1):
        starts: dict[tuple[int, ...], int] = {}
        for j in range(len(theirs) - confirming + 1):
            starts.setdefault(tuple(theirs[j : j + confirming]), j)
        found = [
            (i + starts[run], i, starts[run])
            for i in range(len(ours) - confirming + 1)
            if (run := tuple(ours[i : i + confirming])) in starts
        ]
        if found:
            return min(found)[1:]
    return None
