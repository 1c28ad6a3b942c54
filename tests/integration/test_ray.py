"""Ray Train, shut in so that it can reach nothing but itself. `nox -s ray` runs this."""

import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from real import JOBS, environment

from tracediff.analyzer import load
from tracediff.analyzer.model.stacks import own_frames

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("ray"), reason="needs Ray: nox -s ray runs this"
    ),
]


@pytest.fixture(params=["V1", "V2"])
def version(request):
    return request.param


def train(folder, version, *arguments):
    # Without this file, Ray's head asks cloud metadata addresses which cloud it is on.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with tempfile.TemporaryDirectory() as short:  # Ray's socket paths have a length limit
        environ = environment(
            HOME=str(folder),
            RAY_TMPDIR=short,
            RAY_TRAIN_V2_ENABLED=str(int(version == "V2")),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            TF_CPP_VMODULE="",
        )
        isolated = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        command = [*isolated, sys.executable, JOBS / "ray_train.py", *arguments]
        done = subprocess.run(
            command, env=environ, cwd=folder, capture_output=True, text=True, timeout=500
        )
    assert sorted(path.name for path in Path(folder, "traces").glob("*")) == [
        "rank0.pb",
        "rank1.pb",
    ], done.stderr[-4000:]
    return done, load(folder / "traces").diagnose()


def test_a_checkpoint_on_one_ray_worker_is_traced_to_its_line(tmp_path, version):
    done, report = train(tmp_path, version, "broken")
    assert done.returncode and (report.verdict, report.findings[0].culprit_ranks) == (
        "diverged",
        (0,),
    ), report
    stack = report.findings[0].sides[0].stack
    assert stack[own_frames(stack)[-1]].source.endswith("# checkpoint")


def test_a_healthy_ray_job_agrees_although_ray_kills_its_workers(tmp_path, version):
    done, report = train(tmp_path, version)
    assert (done.returncode, report.verdict) == (0, "agree"), report


def test_an_error_that_ray_catches_is_the_workers_own(tmp_path, version):
    _, report = train(tmp_path, version, "raises")
    finding = report.findings[0]
    assert (finding.kind, finding.culprit_ranks) == ("local_error", (1,)), report
    assert "ValueError at ray_train.py" in finding.summary and not report.warnings
