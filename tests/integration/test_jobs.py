"""Real multi-worker jobs: at least one of each kind of finding."""

import json
import os
import signal
import socket
import subprocess

import pytest
import real
from builder import ROOT
from expectations import assert_is_right, expected_here
from real import JOBS, TRACEDIFF, environment, finish, logs, python, results, wait_until

from tracediff.analyzer import load
from tracediff.analyzer.live import Follower
from tracediff.analyzer.model.stacks import own_frames

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples"
JOIN = "import tensorflow as tf; tf.distribute.MultiWorkerMirroredStrategy()"
HAS_ESTIMATOR = real.TENSORFLOW <= (2, 15)


def report_when(folder, condition):
    follower = Follower([str(folder)])
    wait_until(lambda: (report := follower.poll()) and condition(report))
    return follower.report


@pytest.mark.parametrize("name", ["healthy_fit", "healthy_two_devices"])
def test_a_healthy_job_computes_the_same_and_all_of_it_is_recorded(tmp_path, name):
    script = EXAMPLES / f"{name}.py"
    if name == "healthy_two_devices" and real.TENSORFLOW == (2, 13):  # both must retrace there
        source = script.read_text().replace("(i % 2) * rank", "(i % 2) * (1 + rank)")
        (script := tmp_path / script.name).write_text(source)
    for folder in (tmp_path / "on", tmp_path / "off"):
        with real.workers(script, folder, record=folder.name == "on") as job:
            assert finish(job) == [0, 0], logs(folder)[-3000:]
    assert results(logs(tmp_path / "on")) == results(logs(tmp_path / "off")) != []
    assert real.recorded_keys(tmp_path / "on") == real.started_kernels(logs(tmp_path / "on"))
    assert_is_right(name, load(tmp_path / "on").diagnose())


@pytest.mark.parametrize(
    "name",
    [
        "chief_only_metric_read",
        "one_function_two_callers",
        "metric_order",
        "swapped_gradients",
        "sparse_on_one_worker",
        "uneven_shards",
        "restore_on_chief_only",
        "stale_weights_file",
        "killed_worker",
        "local_error",
        "late_tf_config",
        "dtensor_chief_only_sum",
    ],
)
def test_a_broken_job_is_diagnosed(tmp_path, name):
    expected = expected_here(name)
    with real.workers(EXAMPLES / f"{name}.py", tmp_path, expected.get("workers", 2)) as job:
        if expected.get("hangs"):
            report_when(tmp_path, lambda report: report.verdict == "diverged")
        else:
            finish(job)
    assert_is_right(name, load(tmp_path / "traces").diagnose())
    if name == "local_error":
        assert (tmp_path / "rank1.log").read_text().count(
            f"run: tracediff {tmp_path / 'traces'}"
        ) == 1


@pytest.mark.skipif(real.TENSORFLOW != (2, 13), reason="only TensorFlow 2.13 hangs at this")
def test_a_retrace_on_one_worker_is_named_where_it_hangs_the_job(tmp_path):
    with real.workers(EXAMPLES / "healthy_two_devices.py", tmp_path):
        (finding,) = report_when(tmp_path, lambda report: report.verdict == "diverged").findings
    assert (finding.kind, finding.culprit_ranks) == ("skipped_key", (1,))
    assert "a retrace on one worker" in finding.details[0]


def test_watch_reports_a_live_hang_which_stays_one_after_a_kill(tmp_path):
    with real.workers(EXAMPLES / "stuck_in_input.py", tmp_path) as job:
        report_when(tmp_path, lambda report: "which is at" in report.summary)
        watched = subprocess.run([*TRACEDIFF, "watch", tmp_path, "--json"], capture_output=True)
        for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none sees another die
            for worker in job:
                worker.send_signal(number)
    assert (watched.returncode, json.loads(watched.stdout)["verdict"]) == (1, "stalled")
    assert_is_right("stuck_in_input", load(tmp_path).diagnose())


def test_a_resolver_gives_the_ranks_and_a_held_gil_is_not_a_death(tmp_path):
    with real.workers(JOBS / "chief_and_resolver.py", tmp_path):
        report = report_when(
            tmp_path, lambda r: r.findings and "GIL" in r.findings[0].sides[-1].state
        )
    assert [(r.file, r.task) for r in report.ranks] == [
        ("rank0.pb", "chief:0"),
        ("rank1.pb", "worker:0"),
    ]
    assert (report.verdict, report.findings[0].culprit_ranks) == ("stalled", (1,))


def test_a_worker_that_is_never_started(tmp_path):
    script = tmp_path / "half.py"
    script.write_text(f"import os\nif '\"index\": 0' in os.environ['TF_CONFIG']:\n    {JOIN}")
    with real.workers(script, tmp_path):
        report = report_when(tmp_path, lambda report: report.findings)
    assert (report.findings[0].kind, report.findings[0].culprit_ranks) == ("never_joined", (1,))


def test_a_proxy_that_swallows_the_connection_and_the_fix_for_it(tmp_path):
    script = tmp_path / "join.py"
    train = "with tf.distribute.MultiWorkerMirroredStrategy().scope(): tf.Variable(1.0)"
    unexempt = "if sys.argv[1:]:\n    del os.environ['no_proxy']"
    script.write_text(f"import os, sys\n{unexempt}\nimport tensorflow as tf\n{train}")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        proxy = {"grpc_proxy": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        with real.workers(script, tmp_path / "stuck", arguments=["use the proxy"], **proxy):
            report = report_when(tmp_path / "stuck", lambda report: report.findings)
        with real.workers(script, tmp_path / "exempt", **proxy) as job:
            assert finish(job) == [0, 0]
    assert report.findings[0].kind == "proxy" and "grpc_proxy" in report.summary
    assert load(tmp_path / "exempt").diagnose().verdict == "agree"


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.parametrize(
    ("name", "verdict"), [("branch_in_graph", "diverged"), ("stuck_in_input", "stalled")]
)
def test_run_stops_a_job_that_hangs(tmp_path, name, verdict):
    command = [
        *TRACEDIFF,
        "run",
        "--json",
        "--timeout",
        "10",
        "--dir",
        tmp_path,
        EXAMPLES / f"{name}.py",
    ]
    done = subprocess.run(command, env=environment(), capture_output=True, timeout=400)
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"]) == (1, verdict)
    assert not any(is_running(rank["pid"]) for rank in report["ranks"])


def test_the_demo_breaks_and_is_diagnosed(tmp_path):
    done = python(*TRACEDIFF[1:], "demo", TMPDIR=str(tmp_path))
    assert done.returncode == 1 and "instance 102" in done.stdout and "query_bias_m" in done.stdout


def test_doctor_records_a_trial_and_names_each_problem(tmp_path):
    config = json.dumps(
        {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 2}}
    )
    done = python(
        *TRACEDIFF[1:], "doctor", folder=tmp_path, TF_CONFIG=config, grpc_proxy="http://127.0.0.1:1"
    )
    outcomes = {line.split()[1]: line.split()[0] for line in done.stdout.splitlines()}
    assert done.returncode == 1
    assert "direct mode" in done.stdout or "spool mode, as the folder is on" in done.stdout
    assert outcomes == dict.fromkeys(("hook", "TensorFlow", "probe", "folder", "storage"), "ok") | {
        "TF_CONFIG": "problem",
        "proxy": "problem",
    }


@pytest.mark.skipif(
    not HAS_ESTIMATOR, reason="tf.estimator ends with TensorFlow 2.15: nox runs this"
)
def test_an_estimator_trains_the_same_and_its_files_load_without_tracediff(tmp_path):
    for folder in (tmp_path / "on", tmp_path / "off"):
        with real.workers(JOBS / "estimator.py", folder, 3, folder.name == "on") as job:
            assert finish(job) == [0, 0, 0], logs(folder)[-3000:]
    folder = tmp_path / "on"
    assert results(logs(folder)) == results(logs(tmp_path / "off")) != []
    assert real.recorded_keys(folder / "traces") == real.started_kernels(logs(folder))
    report = load(folder / "traces").diagnose()
    assert (report.verdict, [rank.task for rank in report.ranks]) == (
        "agree",
        ["chief:0", "worker:0"],
    )
    code = (
        "import glob, tensorflow as tf\ntf.saved_model.load(glob.glob('export/*')[0])\n"
        "with tf.Graph().as_default(): "
        "tf.compat.v1.train.import_meta_graph('model/model.ckpt-5.meta')"
    )
    loaded = python("-c", code, cwd=folder)
    assert loaded.returncode == 0, loaded.stderr[-3000:]


@pytest.mark.skipif(
    not HAS_ESTIMATOR, reason="tf.estimator ends with TensorFlow 2.15: nox runs this"
)
def test_a_broken_estimator_is_diagnosed(tmp_path):
    with real.workers(JOBS / "estimator.py", tmp_path, 3, arguments=["wide"]):
        (finding, *_) = report_when(tmp_path, lambda report: report.verdict == "diverged").findings
    assert finding.kind == "variable_shape" and "weight" in finding.summary
    stack = finding.sides[0].stack
    assert "v1.get_variable" in stack[own_frames(stack)[-1]].source
