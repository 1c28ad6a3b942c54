"""The report as a page: for `--html`, for notebooks and for the dashboard."""

import collections
import html
import importlib.resources
import itertools
from collections.abc import Callable, Iterator, Sequence

from ...recorder.format.definitions import Frame, Owner, Stack
from .. import wording
from ..model import stacks
from ..report import Finding, RankSummary, Report, Side, Verdict
from .markup import Child, Element, el, to_html

_MOST_SIDES, _MOST_MEMBERS, _MOST_RANK_ROWS = 4, 100, 64
_SIGNS = {Verdict.AGREE: "\N{CHECK MARK}", Verdict.INCONCLUSIVE: "?"}
_PACKAGES = ("tensorflow", "keras", "tf_keras", "python")


def stylesheet() -> str:
    return (importlib.resources.files(__package__) / "report.css").read_text(encoding="utf-8")


def to_page(report: Report) -> str:
    title = html.escape(wording.printable(report.headline))
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        'style-src \'unsafe-inline\'; img-src data:"><link rel="icon" href="data:,">'
        f"<title>tracediff: {title}</title></head>"
        f'<body style="margin:0">{to_fragment(report, "page")}'
        "</body></html>\n"
    )


def to_fragment(report: Report, variant: str = "") -> str:
    findings = [
        [el("h2", f"Also: {f.headline}"), el("p", f.summary)] * bool(number) + finding_view(f)
        for number, f in enumerate(report.findings)
    ]
    content: list[Child] = [
        headline(report),
        findings,
        warnings(report),
        notes(report),
        attempts(report),
        el("h2", "Ranks"),
        rank_table(report.ranks),
    ]
    return f"<style>{stylesheet()}</style>" + to_html(
        el(f"div.tracediff.{variant}", el("main", content))
    )


def badge(verdict: Verdict) -> Element:
    sign = _SIGNS.get(verdict, "\N{MULTIPLICATION X}")
    return el(f"span.badge.{verdict.value}", f"{sign} {verdict.value}")


def headline(report: Report, finding: Finding | None = None) -> Element:
    shown = finding or report
    return el(
        f"section.headline.{report.verdict.value}",
        el("div.title", badge(report.verdict), el("h1", shown.headline)),
        el("p.summary", shown.summary),
    )


def finding_view(finding: Finding) -> list[Element]:
    sides = sorted(finding.sides, key=lambda side: -len(side.ranks))[:_MOST_SIDES]
    sides.sort(key=finding.sides.index)
    hidden = len(finding.sides) - len(sides)
    parts = [
        el("p.help", el("strong", "Fix "), wording.sentence(finding.help)),
        el("div.sides", (side_card(s, finding.differs, finding.culprit_ranks) for s in sides)),
        el("p.muted", f"And {wording.count(hidden, 'smaller side')}.") if hidden else None,
        el("ul.details", (el("li", detail) for detail in finding.details))
        if finding.details
        else None,
    ]
    return [part for part in parts if part]


def warnings(report: Report) -> list[Element]:
    return [
        el(
            "section.warning",
            el("h2", f"Warning: {warning.headline}"),
            el("p", warning.summary),
            finding_view(warning),
        )
        for warning in report.warnings
    ]


def notes(report: Report) -> Element | None:
    return el("ul.notes", (el("li", note) for note in report.notes)) if report.notes else None


def attempts(report: Report) -> list[Element]:
    if len(report.attempts) < 2:
        return []
    rows = [
        el(
            "tr",
            el("th", f"{a.number}{' (this one)' * (a.number == report.attempt)}", scope="row"),
            el("td", wording.moment(a.started)),
            el("td", badge(a.verdict)),
            el("td", a.summary),
        )
        for a in report.attempts
    ]
    names = ("attempt", "started", "verdict", "summary")
    head = el("thead", el("tr", (el("th", name, scope="col") for name in names)))
    return [el("h2", "Attempts"), el("div.scrolls", el("table.ranks", head, el("tbody", rows)))]


def side_card(side: Side, differs: Sequence[str] = (), culprits: Sequence[int] = ()) -> Element:
    def value(name: str, text: str) -> Element:
        return el("mark", text, title="differs") if name in differs else el("span", text)

    fields: list[tuple[str, list[Child]]] = []
    if side.op:
        shape = wording.tensor("", side.shape or ())
        fields = [
            ("op", [value("op", side.op), " ", value("reduction", side.reduction or "")]),
            ("tensor", [value("dtype", side.dtype or ""), value("shape", shape)]),
            (
                "size",
                [
                    value("bytes", f"{side.bytes:,} B"),
                    ", ",
                    value("group_size", f"group of {side.group_size}"),
                ],
            ),
            ("label", [value("label", side.label or "none")]),
        ]
    is_blamed = bool(culprits) and set(side.ranks) <= set(culprits)
    title = side.task or wording.sentence(wording.ranks(side.ranks))
    return el(
        "article.side" + ".blamed" * is_blamed,
        el("h3", title, el("span.tag", "look here") if is_blamed else None),
        el("p.state", value("state", wording.sentence(side.state))) if side.state else None,
        el("dl", ([el("dt", name), el("dd", parts)] for name, parts in fields)) if fields else None,
        _members(side.members),
        stack_view(side.stack, side.parting),
    )


def stack_view(stack: Stack, parting: int | None = None) -> Element | None:
    def is_folded(index: int) -> bool:
        return stack[index].owner == Owner.FRAMEWORK and index != parting and index not in own

    own = stacks.own_frames(stack)
    parts: list[Element] = []
    for folded, run in itertools.groupby(range(len(stack)), is_folded):
        frames = [_frame(stack[index], index == parting) for index in run]
        summary = el("summary", wording.count(len(frames), "framework frame"))
        parts += [el("details", summary, frames)] if folded else frames
    return el("div.stack", parts) if parts else None


def rank_table(ranks: Sequence[RankSummary]) -> Element:
    """What is unusual in a column is marked. A large job's ranks are folded where alike."""
    columns: dict[str, Callable[[RankSummary], object]] = {
        "state": lambda r: r.state,
        "collectives": lambda r: f"{r.collectives:,}",
        "devices": lambda r: ", ".join(r.devices),
        "cluster": lambda r: (
            (len(r.cluster), wording.listing(r.cluster, 2), id(r.cluster)) if r.cluster else ""
        ),
        "probe": lambda r: r.probe or "",
    }
    for package in _PACKAGES:
        if any(package in dict(rank.versions) for rank in ranks):
            columns[package] = lambda r, name=package: dict(r.versions).get(name, "")  # type: ignore[misc]
    values = [tuple(column(rank) for column in columns.values()) for rank in ranks]
    usual = [_usual([row[i] for row in values]) for i in range(len(columns))]
    alike: dict[object, tuple[list[RankSummary], tuple[object, ...]]] = {}
    for number, (rank, row) in enumerate(zip(ranks, values, strict=True)):
        key = row if len(ranks) > _MOST_RANK_ROWS else number
        alike.setdefault(key, ([], row))[0].append(rank)
    rows = [el("tr", _rank_cells(group, row, usual)) for group, row in alike.values()]
    head = el("tr", (el("th", name, scope="col") for name in ("rank", "host", *columns)))
    table = el("table.ranks", el("thead", head), el("tbody", rows[: 2 * _MOST_RANK_ROWS]))
    rest = len(rows) - 2 * _MOST_RANK_ROWS
    return el("div.scrolls", table, el("p.muted", f"And {rest:,} more rows.") if rest > 0 else None)


def _usual(values: list[object]) -> object:
    (first, count), *others = collections.Counter(values).most_common(2)
    return first if not others or count > others[0][1] else None


def _rank_cells(
    group: list[RankSummary], row: tuple[object, ...], usual: list[object]
) -> Iterator[Element]:
    yield el("th", wording.rank_list(rank.rank for rank in group), scope="row")
    yield el("td", wording.listing(list(dict.fromkeys(rank.host or "" for rank in group)), 2))
    for value, common in zip(row, usual, strict=True):
        text = str(value[1] if isinstance(value, tuple) else value)
        yield el("td", text if value == common or not text else el("mark", text, title="differs"))


def _members(members: Sequence[str]) -> Element | None:
    if len(members) < 2:
        return None
    rest = len(members) - _MOST_MEMBERS
    return el(
        "details.members",
        el("summary", f"{len(members):,} pack members, in order"),
        el("ol", (el("li", name) for name in members[:_MOST_MEMBERS])),
        el("p.muted", f"And {rest:,} more.") if rest > 0 else None,
        open="open" if len(members) <= 6 else None,
    )


def _frame(frame: Frame, parts_here: bool) -> Element:
    return el(
        "div.frame" + ".parting" * parts_here + ".framework" * (frame.owner == Owner.FRAMEWORK),
        el(
            "span.where",
            f"{wording.location(frame)} in {frame.function}",
            title=wording.printable(frame.file),
        ),
        el("span.tag", "stacks part here") if parts_here else None,
        el("code", frame.source) if frame.source else None,
    )
