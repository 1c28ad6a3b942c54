"""The page of pictures: agreement, a timeline, and where bytes and waiting went."""

from typing import Any

from tracediff.analyzer import costs, wording
from tracediff.analyzer.renderers.markup import Element, el
from tracediff.webapp.library import Snapshot
from tracediff.webapp.selection import Selection
from tracediff.webapp.views import figures, focus


def view(snapshot: Snapshot, selection: Selection) -> tuple[Element, dict[str, Any]]:
    traces = snapshot.run.traces
    if not any(len(trace.instances) for trace in traces):
        return el("p.muted", "No rank began a collective, so there is nothing to draw."), {}
    measured = snapshot.remember("costs", lambda: costs.measure(traces))
    finding, at = focus.finding(snapshot, selection), focus.instance(snapshot, selection)
    culprits = finding.culprit_ranks if finding else ()
    drawn = {
        "agreement": snapshot.remember(
            ("agreement", culprits), lambda: figures.agreement(traces, culprits)
        ),
        "timeline": snapshot.remember(
            ("timeline", at, culprits), lambda: figures.timeline(traces, measured, at, culprits)
        ),
        **snapshot.remember("bars", lambda: figures.bars(measured)),
    }
    progress = f"{sum(len(trace.instances) for trace in traces)} {snapshot.report.summary} {at}"

    def panel(name: str, title: str, caption: str) -> Element:
        # `progress` makes the element change when its figure has.
        graph = el("graph", name=name, progress=progress)
        return el("section.panel", el("h2", title), el("p.muted", caption), graph, aria_label=title)

    straggler = "Time in collectives beyond the quickest rank's. The slowest rank waits least."
    if measured.straggler is not None and finding is None:
        straggler = (
            f"Rank {measured.straggler} waits least: it is the straggler that the others wait for."
        )
    ranks = wording.count(len(traces), "rank")
    page = el(
        "div.pictures",
        panel(
            "agreement",
            "Agreement",
            f"{ranks} against collectives, with like ranks folded. Click to open the diff there.",
        ),
        panel(
            "timeline",
            "Timeline",
            "Each bar runs from a collective's begin to its end. Drag to zoom, double-click to go "
            "back.",
        ),
        el(
            "div.two",
            panel("rank_waiting", "Waiting by rank", straggler),
            panel(
                "site_waiting",
                "Waiting by call site",
                "Time beyond the quickest rank's, for an average rank.",
            ),
            panel("rank_bytes", "Bytes by rank", "The sizes of the tensors in its collectives."),
            panel("site_bytes", "Bytes by call site", "For an average rank."),
        ),
    )
    return page, drawn
