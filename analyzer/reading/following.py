"""Reading a job's files again and again while it writes them."""

import math
from collections.abc import Sequence

from ..model.job import Job
from .loader import Loader


class Tail:
    def __init__(self, paths: Sequence[str]) -> None:
        self._loader = Loader(paths, follow=True)
        self._job: Job | None = None

    def refresh(self) -> Job:
        """Reads what is new. Returns the same object as last time when nothing is."""
        self._job = self._loader.refresh()
        return self._job

    @property
    def is_complete(self) -> bool:
        """Every rank has written its last record."""
        if self._job is None or self._job.missing_ranks:
            return False
        return all(trace.has_ended or trace.gave_up for trace in self._job.traces)

    @property
    def longest_silence(self) -> float:
        """Seconds without a new record after which no rank can be alive, with time to spare."""
        traces = self._job.traces if self._job else ()
        if self._job and self._job.missing_ranks:  # they may have yet to start
            return math.inf
        slack = max((trace.heartbeat_slack_us for trace in traces), default=0) / 1e6
        return slack + (600 if any("://" in trace.name for trace in traces) else 60)
