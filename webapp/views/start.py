"""The start page: drop files, reopen a run, or try a sample."""

import time

from ...analyzer import Verdict
from ...analyzer.renderers.html import badge
from ...analyzer.renderers.markup import Element, el
from .. import intake
from ..open_runs import OpenRuns
from ..store import StoredRun

_MOST_RUNS = 200


def drop_zone() -> Element:
    limit = intake.MOST_UPLOAD_BYTES
    return el(
        "section.drop",
        el("h1", "Drop a job's traces here"),
        el(
            "p.muted",
            "One .pb file for each rank, gzipped or not, or a zip or tar of them. Up to "
            f"{limit // 2**30} GiB each.",
        ),
        el("button.button.primary", "Choose files", data_action="pick"),
        el("div.upload", id="upload-status", role="status", data_limit=str(limit)),
        el(
            "p.muted",
            "No traces yet? Run each worker with ",
            el("code", "TRACEDIFF_DIR=traces"),
            " set.",
        ),
    )


def lists(open_runs: OpenRuns) -> Element:
    runs = open_runs.listing()
    rows = [_run_row(run) for run in runs[:_MOST_RUNS]]
    samples = [
        el(
            "a.sample",
            _verdict(sample),
            el("span", sample.title),
            href=f"/runs/{sample.name}",
            title=sample.summary,
        )
        for sample in open_runs.samples()
    ]
    return el(
        "div",
        [el("h2", "Earlier runs"), el("table.runs", el("tbody", rows))] if rows else None,
        el("p.muted", f"And {len(runs) - len(rows):,} older ones.")
        if len(runs) > len(rows)
        else None,
        el("h2", "Samples, recorded from real jobs"),
        el("div.samples", samples),
    )


def _run_row(run: StoredRun) -> Element:
    what = "Forget" if run.linked_paths else "Delete"
    return el(
        "tr",
        el("td.fits", _verdict(run)),
        el("td", el("a", run.title, href=f"/runs/{run.name}"), el("div.muted", run.summary)),
        el("td.fits.muted", time.strftime("%Y-%m-%d %H:%M", time.localtime(run.created))),
        el(
            "td.fits",
            el(
                "button.button",
                what,
                data_action="delete",
                data_run=run.name,
                aria_label=f"{what} {run.title}",
            ),
        ),
    )


def _verdict(run: StoredRun) -> Element:
    is_known = any(run.verdict == verdict.value for verdict in Verdict)
    return badge(Verdict(run.verdict)) if is_known else el("span.muted", "not read")
