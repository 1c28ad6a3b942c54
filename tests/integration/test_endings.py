"""Real jobs that are preempted and started again, time out, or hang on their way out."""

import subprocess

import pytest
from real import JOBS, TRACEDIFF, environment, finish, workers

from tracediff.analyzer import load

pytestmark = pytest.mark.slow
_ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def test_a_preempted_job_is_called_that(tmp_path):
    if subprocess.run([*_ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace, as the job would ask a cloud's metadata address")
    command = [*_ISOLATED, *TRACEDIFF, "run", "--dir", tmp_path, JOBS / "preempted.py"]
    done = subprocess.run(
        command, env=environment(), cwd=tmp_path, capture_output=True, timeout=240
    )
    report = load(tmp_path).diagnose()
    assert (done.returncode, report.verdict) == (0, "agree"), report
    assert "The notice came to rank 1. The job saved to checkpoints/job/ckpt-1" in report.summary


def test_a_timeout_that_fires_before_any_stall_has_the_late_line(tmp_path):
    with workers(JOBS / "late_chief.py", tmp_path, TRACEDIFF_STALL_SECONDS="60") as job:
        finish(job[1:])  # by an error or, now and then, by a crash in TensorFlow
        (tmp_path / "gave_up").touch()
        finish(job)
    finding = load(tmp_path / "traces").diagnose().findings[0]
    assert finding.culprit_ranks == (0,) and "timeout_seconds=5" in finding.summary
    assert finding.sides[1].stack[-1].source.endswith("# late")


@pytest.mark.parametrize(
    ("probe", "status", "words"), [("c", 1, "train.py:5"), ("python", 3, "hung")]
)
def test_run_stops_a_hang_at_exit(tmp_path, probe, status, words):
    (tmp_path / "train.py").write_text(
        "import time\n"
        "from tracediff.recorder import session\n"
        "session.recording()\n"
        "class Uploader:\n"
        "    def __del__(self, sleep=time.sleep): sleep(600)\n"
        "uploader = Uploader()\n"
    )
    command = [
        *TRACEDIFF,
        "run",
        "-n",
        "1",
        "--timeout",
        "1",
        "--dir",
        tmp_path,
        tmp_path / "train.py",
    ]
    done = subprocess.run(
        command, env=environment(TRACEDIFF_PROBE=probe), capture_output=True, text=True, timeout=120
    )
    assert done.returncode == status and "at exit" in done.stdout and words in done.stdout
