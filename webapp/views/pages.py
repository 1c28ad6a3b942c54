"""Which page a URL names, and the frame around it."""

import hashlib
import threading
from dataclasses import dataclass, field
from typing import Any

from ...analyzer import InputError, wording
from ...analyzer.renderers import html
from ...analyzer.renderers.markup import Child, Element, el
from ..open_runs import OpenRuns, Snapshot
from ..selection import VIEWS, Selection
from ..store import StoreError
from . import diff, focus, pictures, start

REGIONS = ("head", "lead", "controls", "body", "aside")


@dataclass(frozen=True)
class Page:
    regions: dict[str, Element | None]
    version: str = ""
    figures: dict[str, Any] = field(default_factory=dict)


def page(open_runs: OpenRuns, path: str, query: str, refresh: bool) -> Page:
    name = _run_name(path)
    if name is None:
        regions = {"head": _head(), "lead": start.drop_zone(), "body": start.lists(open_runs)}
        return Page(dict(regions), version(open_runs, path))
    try:
        snapshot = open_runs.snapshot(name, refresh)
    except (StoreError, InputError) as problem:
        return Page({"head": _head(), "lead": _problem(problem)}, _digest(str(problem)))
    selection = Selection.from_url(name, query)
    regions = {"head": _head(_run_bar(snapshot, selection)), "lead": _lead(snapshot, selection)}
    drawn: dict[str, Any] = {}
    if selection.view == "diff":
        regions |= diff.regions(snapshot, selection)
    elif selection.view == "pictures":
        regions["body"], drawn = pictures.view(snapshot, selection)
    elif selection.view == "ranks":
        hint = el("p.muted", "A marked value differs from what most ranks have.")
        regions["body"] = el("div", html.rank_table(snapshot.report.ranks), hint)
    else:
        regions["body"] = _answer(snapshot, selection)
        if not snapshot.is_live:
            snapshot.remember("preparing", lambda: _prepare(snapshot, selection))
    return Page(dict(regions), _version_of(snapshot), drawn)


def version(open_runs: OpenRuns, path: str) -> str:
    """Changes when the page at `path` should be drawn again."""
    name = _run_name(path)
    if name is None:
        return _digest(repr(open_runs.listing()))
    try:
        return _version_of(open_runs.snapshot(name))
    except (StoreError, InputError) as problem:
        return _digest(str(problem))


def _version_of(snapshot: Snapshot) -> str:
    report = snapshot.report
    states = [(rank.state, rank.collectives) for rank in report.ranks]
    return _digest(repr((report.headline, report.summary, report.warnings, report.notes, states)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _run_name(path: str) -> str | None:
    return path.removeprefix("/runs/").strip("/") or None if path.startswith("/runs/") else None


def _prepare(snapshot: Snapshot, selection: Selection) -> threading.Timer:
    """Work out the other views while the answer is being read."""

    def prepare() -> None:
        diff.regions(snapshot, selection)
        pictures.view(snapshot, selection)

    timer = threading.Timer(0.2, prepare)
    timer.daemon = True
    timer.start()
    return timer


def _head(*content: Child) -> Element:
    theme = el("button.button", "Theme", data_action="theme", title="Switch between light and dark")
    return el(
        "header.bar", el("a.brand", "tracediff", href="/runs"), content or el("span.grows"), theme
    )


def _run_bar(snapshot: Snapshot, selection: Selection) -> list[Child]:
    tabs = (
        el(
            "a",
            view.capitalize(),
            href=selection.url(view=view),
            aria_current="page" if view == selection.view else None,
        )
        for view in VIEWS
    )
    download = f"/api/runs/{selection.run}/report.html"
    return [
        el("nav.tabs", tabs, aria_label="Views"),
        el("span.run-title.grows", snapshot.stored.title),
        el("span.live", "not ended") if snapshot.is_live else None,
        el("a.button", "Save report", href=download, download=f"tracediff-{selection.run}.html"),
    ]


def _lead(snapshot: Snapshot, selection: Selection) -> Element:
    findings, current = snapshot.report.findings, focus.finding_number(snapshot, selection)

    def step(text: str, to: int, key: str) -> Element:
        if not 0 <= to < len(findings):
            return el("span.button.disabled", text)
        url = selection.url(finding=to, at="", side="", start="", unfold="", left="", right="")
        return el("a.button", text, href=url, data_key=key, title=f"Key: {key}")

    steps = el(
        "nav.steps",
        step("Previous finding", current - 1, "p"),
        el("span.muted", f"{current + 1} of {len(findings)}"),
        step("Next finding", current + 1, "n"),
        aria_label="Findings",
    )
    headline = html.headline(snapshot.report, focus.finding(snapshot, selection))
    return el("div.lead", headline, steps if len(findings) > 1 else None)


def _answer(snapshot: Snapshot, selection: Selection) -> Element:
    finding = focus.finding(snapshot, selection)
    has_instance = finding is not None and finding.instance_key is not None
    links = el(
        "p.links",
        el(
            "a.button",
            "See the collectives around it" if has_instance else "See the collectives",
            href=selection.url(view="diff"),
        ),
        el("a.button", "See who waited", href=selection.url(view="pictures")),
    )
    table = None if finding else html.rank_table(snapshot.report.ranks)
    return el(
        "div",
        html.finding_view(finding) if finding else None,
        html.warnings(snapshot.report),
        html.notes(snapshot.report),
        table,
        links,
    )


def _problem(problem: Exception) -> Element:
    is_unknown = isinstance(problem, StoreError)
    return el(
        "section.problem",
        el("h1", "No such run" if is_unknown else "Nothing to show yet"),
        el("p.summary", str(problem) if ": " in str(problem) else wording.sentence(str(problem))),
        el("p", el("a.button", "Back to the runs", href="/runs")),
        role="alert",
    )
