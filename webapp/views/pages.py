"""The views of one run."""

import threading

from ...analyzer.renderers import html
from ...analyzer.renderers.markup import Element, el
from .. import frame
from ..frame import Page
from ..open_runs import OpenRuns, Snapshot
from ..selection import VIEWS, Selection
from . import diff, focus, pictures


def run_page(open_runs: OpenRuns, snapshot: Snapshot, selection: Selection) -> Page:
    """Every region but the head."""
    regions = {"lead": _lead(snapshot, selection)}
    if selection.view == "diff":
        return Page(regions | diff.regions(snapshot, selection))
    if selection.view == "pictures":
        regions["body"], figures = pictures.view(snapshot, selection)
        return Page(regions, figures)
    if selection.view == "ranks":
        hint = el("p.muted", "A marked value differs from what most ranks have.")
        regions["body"] = el("div", html.rank_table(snapshot.report.ranks), hint)
    else:
        regions["body"] = _answer(snapshot, selection)
        if not snapshot.is_live:
            snapshot.remember("preparing", lambda: _prepare(snapshot, selection))
    return Page(regions)


def tabs(selection: Selection, is_shown: bool = True) -> list[Element]:
    """`is_shown` is false on a page of the run that is none of its views."""
    return [
        el(
            "a",
            view.capitalize(),
            href=selection.url(view=view),
            aria_current="page" if is_shown and view == selection.view else None,
        )
        for view in VIEWS
    ]


def _prepare(snapshot: Snapshot, selection: Selection) -> threading.Timer:
    """Work out the other views while the answer is being read."""

    def prepare() -> None:
        diff.regions(snapshot, selection)
        pictures.view(snapshot, selection)

    timer = threading.Timer(0.2, prepare)
    timer.daemon = True
    timer.start()
    return timer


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
    headline = frame.headline(snapshot, focus.finding(snapshot, selection))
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
