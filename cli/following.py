"""Diagnosing a job again and again while it runs."""

import math
from collections.abc import Sequence

from tracediff.analyzer import Report, Run, Verdict
from tracediff.analyzer.diagnoses.deaths import heartbeat_slack_us
from tracediff.analyzer.loader import Loader, NoTraces


class Follower:
    def __init__(self, paths: Sequence[str]) -> None:
        self._loader = Loader(paths, follow=True)
        self.run: Run | None = None
        self.report: Report | None = None

    def poll(self) -> Report | None:
        """None until there is a trace."""
        try:
            run = self._loader.refresh()
        except NoTraces:
            return None
        if run is not self.run:
            self.run, self.report = run, run.diagnose()
        return self.report

    @property
    def has_problem(self) -> bool:
        return self.report is not None and self.report.verdict.exit_status == 1

    @property
    def is_over(self) -> bool:
        if self.run is None or self.report is None:
            return False
        all_ended = all(trace.has_ended or trace.gave_up for trace in self.run.traces)
        return self.report.verdict == Verdict.AGREE or (all_ended and not self.run.missing_ranks)

    @property
    def longest_silence(self) -> float:
        """Seconds without a new record after which no rank can be alive, with time to spare."""
        traces = self.run.traces if self.run else ()
        if self.run and self.run.missing_ranks:  # they may have yet to start
            return math.inf
        slack = max(map(heartbeat_slack_us, traces), default=0) / 1e6
        return slack + (600 if any("://" in trace.name for trace in traces) else 60)
