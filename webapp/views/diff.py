"""The aligned diff of two ranks' collectives, with its filters and the details of one row."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...analyzer import wording
from ...analyzer.analysis import diffs
from ...analyzer.analysis.diffs import GAP, Diff
from ...analyzer.model import meaning, stacks
from ...analyzer.model.catalog import Array
from ...analyzer.model.collectives import Collective
from ...analyzer.model.trace import Trace
from ...analyzer.renderers.html import side_card
from ...analyzer.renderers.markup import Element, el
from ...analyzer.sides import differing_fields, side_of
from ..open_runs import Snapshot
from ..selection import Selection, number
from . import focus, folding

_MOST_OPTIONS = 64


@dataclass(frozen=True, eq=False)
class _Prepared:
    diff: Diff
    patterns: Array
    novel: Array


def regions(snapshot: Snapshot, selection: Selection) -> dict[str, Element]:
    pair = focus.pair(snapshot, selection)
    traces = [snapshot.run.traces[position] for position in pair]
    prepared = _prepare(snapshot, pair, selection.align == "meaning")
    diff, wanted = prepared.diff, focus.instance(snapshot, selection)
    anchor = _row_of(diff, wanted, selection)
    rows = np.flatnonzero(_filter(diff, selection))
    shown = np.ones(len(diff), bool) if selection.unfold else prepared.novel
    if len(rows) < len(diff) and not selection.unfold:
        shown = shown | (len(rows) <= folding.PAGE)
    start = number(selection.start)
    window = folding.window(rows, shown, diff.differs, prepared.patterns, anchor, start)
    missing = selection.at and anchor is None
    body = el(
        "div",
        el("p.help", f"Neither rank has an instance {selection.at}.", role="alert")
        if missing
        else None,
        _table(diff, traces, window, selection, anchor)
        if len(rows)
        else el("p.muted", "No collective matches."),
        _pager(window, selection),
    )
    aside = (
        _details(diff, traces, anchor)
        if anchor is not None
        else el("p.muted", "Click a row for its details.")
    )
    return {"controls": _controls(snapshot, selection, pair), "body": body, "aside": aside}


def _prepare(snapshot: Snapshot, pair: tuple[int, int], by_meaning: bool) -> _Prepared:
    def compute() -> _Prepared:
        if by_meaning:
            diff = diffs.by_meaning(_prepare(snapshot, pair, False).diff)
        else:
            diff = diffs.by_key(snapshot.run.traces[pair[0]], snapshot.run.traces[pair[1]])
        patterns = diff.patterns()
        return _Prepared(diff, patterns, folding.novel_rows(patterns, diff.differs))

    return snapshot.remember(("diff", pair, by_meaning), compute)


def _row_of(diff: Diff, name: str, selection: Selection) -> int | None:
    sides = list(zip(diff.sides, (diff.left, diff.right), strict=True))
    found = []
    for rows, column in sides[::-1] if selection.side == "right" else sides:
        if (index := focus.find(rows, name, selection.group)) is not None:
            found.append(int(np.argmax(column == index)))
    # By meaning, a finding's key is on two rows. The one that differs is the point.
    return next(
        (row for row in found if selection.at or diff.differs[row]), next(iter(found), None)
    )


def _filter(diff: Diff, selection: Selection) -> Array:
    origins, text = diff.sides[0].catalog.origins, selection.label.strip().lower()
    wanted = np.array(
        [
            selection.op in ("", meaning.signature(origin.site)[0])
            and (
                not text
                or any(
                    text in name.lower()
                    for name in (wording.cite(origin.stack), *wording.member_names(origin.label))
                )
            )
            for origin in origins[:]
        ],
        bool,
    )
    group = number(selection.group)
    a, b = (
        wanted[s.origin] & (group is None or s.group_key == np.int64(group)) for s in diff.sides
    )
    left, right = diff.either((a, b))
    matches: Array = (left > 0) | (right > 0)
    return matches


def _controls(snapshot: Snapshot, selection: Selection, pair: tuple[int, int]) -> Element:
    def choice(
        title: str, name: str, options: Sequence[tuple[object, str]], current: object
    ) -> Element:
        listed = (
            el(
                "option",
                text,
                value=str(value),
                selected="selected" if str(value) == str(current) else None,
            )
            for value, text in options
        )
        return el("label", title, el("select", listed, name=name))

    def align(text: str, value: str) -> Element:
        is_current = (selection.align == "meaning") == bool(value)
        return el(
            "button",
            text,
            type="button",
            data_action="align",
            value=value,
            aria_pressed=str(is_current).lower(),
        )

    traces = snapshot.run.traces

    def rank_field(title: str, name: str, position: int) -> Element:
        rank = str(traces[position].rank)
        if len(traces) > _MOST_OPTIONS:
            return el("label.narrow", title, el("input", name=name, value=rank, type="text"))
        return choice(title, name, [(r, str(r)) for r in sorted(set(snapshot.run.ranks))], rank)

    ops = sorted({meaning.signature(origin.site)[0] for origin in snapshot.run.catalog.origins})
    groups = snapshot.remember(("groups", pair), lambda: _groups([traces[p] for p in pair]))
    return el(
        "form.filters",
        el(
            "div.switch",
            align("As TensorFlow paired them", ""),
            align("By meaning", "meaning"),
            role="group",
            aria_label="Alignment",
        ),
        rank_field("Left rank", "left", pair[0]),
        rank_field("Right rank", "right", pair[1]),
        choice("Op", "op", [("", "all"), *((op, op) for op in ops)], selection.op),
        choice("Group", "group", [("", "all"), *((g, str(g)) for g in groups)], selection.group),
        el("label", "Label or line", el("input", name="label", value=selection.label, type="text")),
        el("label.narrow", "Go to instance", el("input", name="at", value="", type="text")),
        el("button.button", "Apply", type="submit"),
    )


def _groups(traces: Sequence[Trace]) -> list[int]:
    keys = np.unique(np.concatenate([trace.instances.group_key for trace in traces]))
    return list(keys[:_MOST_OPTIONS].tolist())


def _table(
    diff: Diff,
    traces: Sequence[Trace],
    window: folding.Window,
    selection: Selection,
    anchor: int | None,
) -> Element:
    titles = [el("th", f"rank {trace.rank}", scope="col") for trace in traces]
    head = el("tr", el("th.key", "instance", scope="col"), titles)
    top = next((item.first if isinstance(item, folding.Fold) else item for item in window.items), 0)
    selection = dataclasses.replace(selection, view="diff")
    rows = [
        _fold(item, selection)
        if isinstance(item, folding.Fold)
        else _row(diff, item, selection, top, item == anchor)
        for item in window.items
    ]
    return el("table.diff", el("thead", head), el("tbody", rows))


def _pair_at(diff: Diff, row: int) -> list[Collective | None]:
    indices = int(diff.left[row]), int(diff.right[row])
    return [None if i == GAP else side[i] for side, i in zip(diff.sides, indices, strict=True)]


def _row(diff: Diff, row: int, selection: Selection, top: int, is_selected: bool) -> Element:
    left, right = pair = _pair_at(diff, row)
    present = [c for c in pair if c]
    first = present[0]
    keys = dict.fromkeys(
        f"{c.instance_key}" + f"#{c.occurrence + 1}" * bool(c.occurrence) for c in present
    )
    at = focus.name_of(first.group_key, first.instance_key, first.occurrence)
    url = selection.url(at=at, side="" if left else "right", start=top)
    sign = "\N{NOT EQUAL TO} " if left and right else "+ "
    link = el(
        "a",
        sign * bool(diff.differs[row]) + " / ".join(keys),
        href=url,
        aria_current="true" if is_selected else None,
    )
    classes = "tr.row" + ".differs" * bool(diff.differs[row]) + ".selected" * is_selected
    return el(classes, el("td.key", link), map(_cell, pair))


def _cell(collective: Collective | None) -> Element:
    if collective is None:
        return el("td.gap", "none")
    site = collective.origin.site
    what = " ".join(
        filter(None, (site.op, site.reduction, wording.tensor(site.dtype, collective.shape)))
    )
    label = wording.shorten(wording.label_text(site.label), 80)
    why = f"{wording.cite(collective.origin.stack)}  {label}".strip()
    return el("td" + ".open" * (collective.duration_us is None), what, el("small", why))


def _fold(fold: folding.Fold, selection: Selection) -> Element:
    if fold.differing:
        text = f"{fold.rows:,} more, of which {fold.differing:,} differ as shown before"
    else:
        text = f"{fold.rows:,} equal collectives"
    if fold.period:
        text += f": a step of {fold.period}, repeated {fold.rows // fold.period:,} times"
    link = el("a", text, href=selection.url(start=fold.first, unfold=1), title="Unfold")
    return el("tr.fold", el("td", link, colspan="3"))


def _pager(window: folding.Window, selection: Selection) -> Element:
    links = (
        ("Earlier", window.earlier is not None, {"start": window.earlier}),
        ("Later", window.later is not None, {"start": window.later}),
        ("Fold again", bool(selection.unfold), {"start": "", "unfold": ""}),
    )
    buttons = (
        el("a.button", text, href=selection.url(**to)) for text, wanted, to in links if wanted
    )
    return el("p.links", buttons, el("span.muted", "Keys j and k move between rows."))


def _details(diff: Diff, traces: Sequence[Trace], row: int) -> Element:
    pair = _pair_at(diff, row)
    sides = [side_of([t], c, _timing(c)) for t, c in zip(traces, pair, strict=True) if c]
    if len(sides) == 2 and (parting := stacks.parting(sides[0].stack, sides[1].stack)):
        sides = [dataclasses.replace(s, parting=p) for s, p in zip(sides, parting, strict=True)]
    differs = differing_fields(sides) if diff.differs[row] else ()
    return el(
        "section.row-details", (side_card(side, differs) for side in sides), aria_label="Details"
    )


def _timing(c: Collective) -> str:
    took = "never finished" if c.duration_us is None else f"took {wording.duration(c.duration_us)}"
    return f"group {c.group_key}, instance {c.instance_key}; {took}"
