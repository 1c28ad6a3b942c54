"""A timeline in Chrome's trace event format, which Perfetto opens."""

import json
from collections.abc import Iterator
from typing import IO, Any

from .. import wording
from ..analysis.clocks import Clocks
from ..model.job import Job
from ..model.trace import Trace
from ..report import Finding, Report
from ..tensorflow import errors
from . import table

_EVENTS_TRACK = 0


def write_timeline(job: Job, report: Report, output: IO[str]) -> None:
    """Streams, as a long job has millions of events."""
    clocks = Clocks(job.traces)
    start = min(clocks.at(trace, 0) for trace in job.traces)
    output.write('{"displayTimeUnit":"ms","traceEvents":[')
    separator = "\n"
    for number, trace in enumerate(job.traces):
        shift = clocks.at(trace, 0) - start
        for event in _events(trace, report):
            event |= {"pid": number + 1} | ({"ts": event["ts"] + shift} if "ts" in event else {})
            output.write(separator + json.dumps(event, separators=(",", ":")))
            separator = ",\n"
    output.write("\n]}\n")


def _events(trace: Trace, report: Report) -> Iterator[dict[str, Any]]:
    yield _name("process_name", 0, f"rank {trace.rank} ({trace.process.host})")
    yield {"ph": "M", "name": "process_sort_index", "tid": 0, "args": {"sort_index": trace.rank}}
    yield _name("thread_name", _EVENTS_TRACK, "events")
    findings = {(f.group_key, f.instance_key, f.occurrence): f for f in report.findings}
    unmarked = [f for f in report.findings if any(trace.rank in s.ranks for s in f.sides)]
    # Slices on one track may not overlap, and collectives do.
    tracks: list[tuple[str, int]] = []
    for row in table.rows(trace):
        begin, is_open = row["begin_us"], row["duration_us"] is None
        end = trace.last_seen_us if is_open else begin + row["duration_us"]
        free = (i for i, (d, until) in enumerate(tracks) if d == row["device"] and until <= begin)
        track = next(free, len(tracks))
        if track == len(tracks):
            yield _name("thread_name", track + 1, f"collectives on {row['device']}")
        tracks[track : track + 1] = [(row["device"], end)]
        name = f"{row['op']} {row['label'] or ''}".strip() + (
            " (never finished)" if is_open else ""
        )
        finding = findings.get((row["group_key"], row["instance_key"], row["occurrence"]))
        category = "collective,finding" if finding else "collective"
        slice_ = {"ph": "X", "name": name, "cat": category, "ts": begin, "dur": end - begin}
        yield slice_ | {"tid": track + 1, "args": row}
        if finding in unmarked:
            unmarked.remove(finding)
            yield _finding(finding, begin)
    for finding in unmarked:
        yield _finding(finding, trace.last_seen_us)
    for strategy in trace.strategies:
        yield _instant(strategy.name, strategy.time_us, {"line": wording.cite(strategy.stack)})
    for restore in trace.restores:
        yield _instant("restore", restore.time_us, {"path": restore.path})
    for stall in trace.stalls:
        yield _instant("stall", stall.time_us, {"idle": wording.duration(stall.idle_us)})
    for error in trace.errors:
        yield _instant(error.type, error.time_us, {"message": errors.first_line(error)})
    if trace.exit:
        ending = {"status": trace.exit.status, "signal": trace.exit.signal}
        yield _instant("exit", trace.exit.time_us, ending)


def _name(kind: str, track: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "tid": track, "args": {"name": name}}


def _instant(name: str, time_us: int, args: dict[str, Any]) -> dict[str, Any]:
    return {"ph": "i", "s": "t", "name": name, "ts": time_us, "tid": _EVENTS_TRACK, "args": args}


def _finding(finding: Finding, time_us: int) -> dict[str, Any]:
    args = {"summary": finding.summary, "help": finding.help}
    return _instant(f"finding: {finding.kind}", time_us, args) | {"cat": "finding", "s": "p"}
