"""Reading a job's files again and again while it writes them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..model.job import Job
from .loader import Loader


class Tail:
    def __init__(self, paths: Sequence[str], attempt: int | None = None) -> None:
        self._loader = Loader(paths, follow=True, attempt=attempt)
        self._job: Job | None = None

    def refresh(self) -> Job:
        """Reads what is new. Returns the same object as last time when nothing is."""
        self._job = self._loader.refresh()
        return self._job

    @property
    def is_complete(self) -> bool:
        """Every rank has written its last record."""
        if self._job and self._job.number < len(self._job.attempts) and self._is_superseded():
            return True
        if self._job is None or self._job.missing_ranks:
            return False
        has_ended = all(trace.has_ended or trace.gave_up for trace in self._job.traces)
        return has_ended and not self.may_hang_at_exit

    @property
    def may_hang_at_exit(self) -> bool:
        traces = self._job.traces if self._job else ()
        return any(trace.is_shutting_down and not trace.gave_up for trace in traces)

    def _is_superseded(self) -> bool:
        """A later attempt began after this one's last sign of life, by more than a heartbeat."""
        traces = self._job.traces if self._job else ()
        latest = self._job.attempts[-1].traces if self._job else ()
        alive_until = max(t.lifetime[1] + t.heartbeat_slack_us for t in traces)
        return min(t.lifetime[0] for t in latest) > alive_until

    @property
    def longest_silence(self) -> float:
        """Seconds without a new record after which no rank can be alive, with time to spare."""
        traces = self._job.traces if self._job else ()
        if self._job and self._job.missing_ranks:  # they may have yet to start
            return math.inf
        slack = max((trace.heartbeat_slack_us for trace in traces), default=0) / 1e6
        if all(trace.has_ended for trace in traces):  # a launcher may kill them on their way out
            return slack
        return slack + (600 if any("://" in trace.name for trace in traces) else 60)
