"""Traces that `tracediff redact` wrote."""

import dataclasses

from .job import Job
from .setup import Setup
from .values import Values

MARK = "TRACEDIFF_REDACTED"  # among the header's settings


def is_redacted(job: Job) -> bool:
    return any(MARK in trace.process.settings for trace in job.traces)


def without_stand_ins(job: Job) -> Job:
    """Stand-ins for values and hashes mean something only within their own job."""
    traces = (
        dataclasses.replace(trace, values=Values(), setup=Setup(), restores=())
        for trace in job.traces
    )
    return dataclasses.replace(job, traces=tuple(traces))
