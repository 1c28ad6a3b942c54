"""The page of pictures: agreement, a timeline, and where bytes and waiting went."""

from collections.abc import Sequence
from typing import Any

from ...analyzer import wording
from ...analyzer.analysis import agreement
from ...analyzer.analysis.costs import Cost
from ...analyzer.analysis.speed import Speed
from ...analyzer.renderers.markup import Element, el
from ..open_runs import Snapshot
from ..selection import Selection
from . import figures, focus

_MOST_BARS = 10


def view(snapshot: Snapshot, selection: Selection) -> tuple[Element, dict[str, Any]]:
    traces = snapshot.run.traces
    if not any(len(trace.instances) for trace in traces):
        return el("p.muted", "No rank began a collective, so there is nothing to draw."), {}
    speed = snapshot.remember("speed", lambda: Speed(snapshot.run))
    measured, slow = speed.costs, [straggler.trace.rank for straggler in speed.slow]
    finding, at = focus.finding(snapshot, selection), focus.instance(snapshot, selection)
    culprits = finding.culprit_ranks if finding else ()
    drawn = {
        "agreement": snapshot.remember(
            ("agreement", culprits),
            lambda: figures.agreement(agreement.measure(snapshot.run, culprits)),
        ),
        "timeline": snapshot.remember(
            ("timeline", at, culprits),
            lambda: figures.timeline(traces, measured, at, [*culprits[:4], *slow[:2]]),
        ),
    }
    # An element must change when its figure has, or it is not drawn again.
    progress = f"{sum(len(trace.instances) for trace in traces)} {snapshot.report.summary} {at}"
    straggler = "Time in collectives beyond the quickest rank's. The slowest rank waits least."
    if slow and finding is None:
        straggler = f"The others wait for {wording.ranks(slow)}."
    ranks, average = wording.count(len(traces), "rank"), "For an average rank."
    is_everyone = len(traces) <= figures.TIMELINE_RANKS
    selected = "" if is_everyone else f" Shows {figures.TIMELINE_RANKS} ranks, suspects included."
    page = el(
        "div.pictures",
        _panel(
            "Agreement",
            f"{ranks} against collectives, with like ranks folded. Click to open the diff there.",
            _key(*figures.STATE_NAMES),
            el("graph", name="agreement", progress=progress),
        ),
        _panel(
            "Timeline",
            f"Each bar runs from a collective's begin to its end.{selected} Drag to zoom.",
            _key(*(bars["name"] for bars in drawn["timeline"]["data"])),
            el("graph", name="timeline", progress=progress),
        ),
        el(
            "div.two",
            _panel("Waiting by rank", straggler, _bars(measured.by_rank, "waiting_us", True)),
            _panel("Waiting by call site", average, _bars(measured.by_site, "waiting_us", False)),
            _panel("Bytes by rank", "The tensors' sizes.", _bars(measured.by_rank, "bytes", True)),
            _panel("Bytes by call site", average, _bars(measured.by_site, "bytes", False)),
        ),
    )
    return page, drawn


def _panel(title: str, caption: str, *content: Element) -> Element:
    return el("section.panel", el("h2", title), el("p.muted", caption), content, aria_label=title)


def _key(*names: str) -> Element:
    """plotly's own legend is slow to draw."""
    return el("p.colours", (el("span", name, data_colour=name) for name in names))


def _bars(entries: Sequence[Cost], measure: str, are_ranks: bool) -> Element:
    """Plain elements, which a screen reader can read and the browser draws at once."""
    ordered = sorted(entries, key=lambda cost: -getattr(cost, measure))
    shown = ordered[:_MOST_BARS]
    if are_ranks:  # both extremes: the straggler is the one that waits least
        ends = ordered[: _MOST_BARS // 2] + ordered[-_MOST_BARS // 2 :]
        shown = ends if len(entries) > _MOST_BARS else list(entries)
    values = [getattr(cost, measure) for cost in shown]
    spell = wording.size if measure == "bytes" else wording.duration
    largest = str(max(values, default=0) or 1)
    cells = (
        [
            el("span", _name(cost)),
            el("progress", value=str(value), max=largest, aria_hidden="true"),
            el("span", spell(value)),
        ]
        for cost, value in zip(shown, values, strict=True)
    )
    return el(f"div.bars.{measure}", cells)


def _name(cost: Cost) -> str:
    if isinstance(cost.subject, int):
        return f"rank {cost.subject}"
    label, op = cost.subject.label, cost.subject.site.op
    what = "new variables" if label.purpose == "create" else wording.label_text(label) or op
    return f"{wording.cite(cost.subject.stack)} {wording.shorten(what, 32)}"
