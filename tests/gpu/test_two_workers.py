"""Jobs of two workers with two GPUs each."""

from pathlib import Path

import pytest
import real
from real import finish, logs, results, wait_until

from tracediff.analyzer import load

pytestmark = pytest.mark.slow
SCRIPT = Path(__file__).parent / "jobs" / "two_workers.py"


def test_a_healthy_job_trains_rightly_and_agrees(tmp_path, on_gpus):
    with real.workers(SCRIPT, tmp_path, arguments=["healthy"], **on_gpus) as job:
        assert finish(job) == [0, 0], logs(tmp_path)[-3000:]
    # Four steps, whose gradients are 1 + 2 + 3 + 4 and 1 + 1 + 1 + 1.
    assert results(logs(tmp_path)) == [f"RESULT 4 {[-39.0] * 4} {[-16.0] * 2}"] * 2
    assert real.recorded_keys(tmp_path / "traces") == real.started_kernels(logs(tmp_path))
    run = load(tmp_path / "traces")
    assert run.diagnose().verdict == "agree"
    for trace in run.traces:
        rows = [trace.collectives[index] for index in range(len(trace.collectives))]
        assert {row.origin.site.device for row in rows if row.group_size == 4} == {"GPU:0", "GPU:1"}


def test_a_read_on_the_chief_alone_is_found_at_its_line(tmp_path, on_gpus):
    with real.workers(SCRIPT, tmp_path, arguments=["diverge"], **on_gpus) as job:
        wait_until(lambda: any(worker.poll() is not None for worker in job))
    report = load(tmp_path / "traces").diagnose()
    assert (report.verdict, report.findings[0].culprit_ranks) == ("diverged", (0,))
    source = SCRIPT.read_text().splitlines()
    line = next(number for number, code in enumerate(source, 1) if "strategy.reduce" in code)
    assert f"two_workers.py:{line}" in str(report)
