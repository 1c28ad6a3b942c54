"""What a selection points at in a run: a finding, two ranks and an instance."""

import numpy as np

from ...analyzer import Finding
from ...analyzer.model.collectives import Collectives
from ..open_runs import Snapshot
from ..selection import Selection, number


def finding_number(snapshot: Snapshot, selection: Selection) -> int:
    return max(min(number(selection.finding) or 0, len(snapshot.report.findings) - 1), 0)


def finding(snapshot: Snapshot, selection: Selection) -> Finding | None:
    findings = snapshot.report.findings
    return findings[finding_number(snapshot, selection)] if findings else None


def pair(snapshot: Snapshot, selection: Selection) -> tuple[int, int]:
    """Positions of two traces: those chosen, or else one from each of the finding's main sides."""
    ranks, shown = snapshot.run.ranks, finding(snapshot, selection)
    sides = sorted(shown.sides, key=lambda side: -len(side.ranks)) if shown else []
    from_sides = [ranks.index(side.ranks[0]) for side in sides if side.ranks[0] in ranks]
    defaults = sorted([*dict.fromkeys([*from_sides, 0, len(ranks) > 1]), 0][:2])
    chosen = number(selection.left), number(selection.right)
    left, right = (
        ranks.index(given) if given is not None and given in ranks else int(default)
        for given, default in zip(chosen, defaults, strict=True)
    )
    return left, right


def instance(snapshot: Snapshot, selection: Selection) -> str:
    shown = finding(snapshot, selection)
    if selection.at or shown is None or shown.instance_key is None:
        return selection.at
    return name_of(shown.group_key, shown.instance_key, shown.occurrence)


def name_of(group: int | None, key: int | None, occurrence: int | None) -> str:
    return f"{group}.{key}.{occurrence}"


def find(rows: Collectives, name: str, group: str = "") -> int | None:
    parts = [number(part) for part in name.split(".")]
    if len(parts) == 1:
        parts = [number(group), parts[0], None]
    if len(parts) != 3 or parts[1] is None:
        return None
    matches = np.ones(len(rows), bool)
    for column, wanted in zip(
        (rows.group_key, rows.instance_key, rows.occurrence), parts, strict=True
    ):
        if wanted is not None:
            matches &= column == np.int64(wanted)
    return int(matches.argmax()) if matches.any() else None
