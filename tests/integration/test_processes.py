"""The recorder and the process around it: start-up, forks, full disks and kills."""

import json
import sys

import pytest
from real import (
    JOBS,
    background,
    environment,
    python,
    recorded_keys,
    results,
    started_kernels,
    wait_until,
)

from tracediff.analyzer import load

pytestmark = pytest.mark.slow
WORKER_1 = json.dumps(
    {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 1}}
)
PROBES = pytest.mark.parametrize("probe", ["c", "python"])
REDUCE = """
import tensorflow as tf
def reduce(key):
    return tf.raw_ops.CollectiveReduceV2(input=tf.ones(2), group_size=1, group_key=1,
        instance_key=key, ordering_token=[], merge_op="Add", final_op="Id")
"""


def warnings(done):
    return [line for line in done.stderr.splitlines() if line.startswith("tracediff:")]


def test_nothing_is_imported_without_the_variable_and_little_with_it(tmp_path):
    code = (
        "import sys; print([m for m in ('tracediff', 'google.protobuf', 'numpy') if m in "
        "sys.modules])"
    )
    assert python("-c", code).stdout == "[]\n"
    assert python("-c", code, folder=tmp_path).stdout == "['tracediff']\n"


@pytest.mark.parametrize(
    ("code", "config", "files"),
    [
        ("pass", WORKER_1, []),
        ("1/0", "", []),
        ("1/0", "{broken", []),
        ("1/0", WORKER_1, ["rank1.pb"]),
        ("import sys; sys.excepthook = print; 1/0", WORKER_1, ["rank1.pb"]),
    ],
)
def test_only_a_worker_that_dies_leaves_a_file_without_a_collective(tmp_path, code, config, files):
    done = python("-c", code, folder=tmp_path, TF_CONFIG=config)
    assert [file.name for file in tmp_path.iterdir()] == files and not warnings(done)
    if files:
        assert load(tmp_path).traces[0].fatal_error.type == "ZeroDivisionError"


def test_an_existing_trace_is_never_overwritten_and_no_secret_is_kept(tmp_path):
    (tmp_path / "rank1.pb").write_text("earlier")
    code = "import os; print(os.getpid()); 1/0"
    done = python(
        "-c",
        code,
        folder=tmp_path,
        TF_CONFIG=WORKER_1,
        https_proxy="http://u:hunter2@p",
        KEY="hunter2",
    )
    assert (tmp_path / "rank1.pb").read_text() == "earlier"
    assert b"hunter2" not in (tmp_path / f"rank1.{done.stdout.strip()}.pb").read_bytes()


def test_an_unwritable_folder_costs_one_warning(tmp_path):
    (tmp_path / "file").touch()
    done = python(JOBS / "forever.py", 3, folder=tmp_path / "file" / "traces")
    assert (done.returncode, len(results(done.stdout)), len(warnings(done))) == (0, 1, 1)


@PROBES
def test_a_full_disk_costs_one_warning_and_restarts_no_random_numbers(tmp_path, probe):
    code = f"""{REDUCE}
import resource
from tracediff.recorder import session
tf.random.set_seed(1)
step = tf.function(lambda: (reduce(1), tf.random.uniform([], 0, 2**60, tf.int64, seed=2))[1])
drawn = [int(step())]
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
while not session.failed:
    drawn.append(int(step()))
drawn.append(int(step()))
print("RESULT", len(drawn) == len(set(drawn)))
"""
    done = python("-c", code, folder=tmp_path, TRACEDIFF_PROBE=probe)
    assert (done.returncode, results(done.stdout), len(warnings(done))) == (0, ["RESULT True"], 1)
    report = load(tmp_path).diagnose()
    assert report.verdict == "inconclusive" and "gave up" in report.notes[0]


def test_an_exit_status_that_python_never_shows_us_is_recorded(tmp_path):
    code = "from tracediff.recorder import session; session.recording(); raise SystemExit(200)"
    assert python("-c", code, folder=tmp_path).returncode == 200
    assert load(tmp_path).traces[0].exit.status == 200


@PROBES
def test_a_fork_a_closed_descriptor_and_an_exit_status(tmp_path, probe):
    code = f"""{REDUCE}
import os, sys
reduce(1)
if os.fork() == 0:
    os._exit(7)
os.wait()
os.chdir("/proc/self/fd")
ours = next(int(n) for n in os.listdir() if os.path.realpath(n).endswith(".pb"))
os.chdir({str(tmp_path)!r})
os.dup2(os.open("mine", os.O_CREAT | os.O_WRONLY), ours)
reduce(2)
sys.exit(3)
"""
    done = python("-c", code, folder="traces", cwd=tmp_path, TRACEDIFF_PROBE=probe)
    (trace,) = load(tmp_path / "traces").traces
    assert (done.returncode, trace.exit.status, trace.collectives.instance_key.tolist()) == (
        3,
        3,
        [1, 2],
    )
    assert (tmp_path / "mine").read_bytes() == b"" and trace.damaged_at is None


def test_a_forked_worker_has_a_trace_of_its_own_with_its_exception(tmp_path):
    code = f"""{REDUCE}
import multiprocessing
def work():
    reduce(1)
    raise KeyError("in the child")
child = multiprocessing.get_context("fork").Process(target=work)
child.start(), child.join()
"""
    assert python("-c", code, folder=tmp_path).returncode == 0
    (trace,) = load(tmp_path).traces
    assert (len(trace.collectives), trace.fatal_error.type, trace.exit.status) == (1, "KeyError", 1)


@PROBES
def test_a_kill_under_a_size_cap_loses_no_collective_that_had_started(tmp_path, probe):
    folder = tmp_path / "traces"
    environ = environment(folder, TRACEDIFF_PROBE=probe, TRACEDIFF_MAX_MB="0.25")
    with (
        open(tmp_path / "log", "w") as log,
        background(sys.executable, JOBS / "forever.py", env=environ, stderr=log),
    ):
        wait_until(lambda: log.tell() > 10**5)

        def has_dropped_plenty():
            return load(folder).traces[0].collectives.instance_key[-1] > 8000

        wait_until(has_dropped_plenty)
    started, held = started_kernels((tmp_path / "log").read_text()), recorded_keys(folder)
    lost = sorted(key for _, key in started - held)
    assert lost == list(range(lost[0], lost[-1] + 1))
    assert lost[0] > 200 and lost[-1] < max(started)[1] - 500


def test_a_missing_hook_point_is_a_warning_and_a_blind_spot(tmp_path):
    code = f"""{REDUCE}
from tensorflow.python.training import saver
del saver.Saver.restore
import tracediff.recorder
tracediff.recorder.start({str(tmp_path)!r})
reduce(1)
"""
    done = python("-c", code)
    assert done.returncode == 0 and "cannot record checkpoint restores" in "".join(warnings(done))
    report = load(tmp_path).diagnose()
    assert report.verdict == "inconclusive" and report.ranks[0].collectives == 1


@pytest.mark.parametrize("imported_first", [True, False])
def test_a_notebook_starts_recording_and_its_cells_are_cited(tmp_path, imported_first):
    start = f"import tracediff.recorder\ntracediff.recorder.start({str(tmp_path / 'traces')!r})"
    cells = [
        *([REDUCE, start] if imported_first else [start, REDUCE]),
        start,
        "x = 1\ntf.function(reduce)(5)",
    ]
    code = (
        f"from IPython import InteractiveShell as S\nfor c in {cells!r}: S.instance().run_cell(c, "
        "True).raise_error()"
    )
    done = python("-c", code, IPYTHONDIR=str(tmp_path / "ipython"))
    assert done.returncode == 0 and not warnings(done), done.stdout
    (trace,) = load(tmp_path / "traces").traces
    cited = [
        (f.line, f.source[:25])
        for f in trace.collectives[0].origin.stack
        if "ipython-input" in f.file
    ]
    assert cited == [(2, "tf.function(reduce)(5)"), (3, "return tf.raw_ops.Collect")]


def test_a_garbage_collection_inside_the_hooks_hangs_nothing(tmp_path):
    done = python(JOBS / "busy_collector.py", folder=tmp_path)
    assert results(done.stdout) == ["RESULT [2.0, 2.0] True False", "RESULT False"]
    assert recorded_keys(tmp_path) == started_kernels(done.stderr) != {}


def test_an_error_while_tracing_a_lambda_lists_each_frame_once(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        f"{REDUCE}reduce(1)\ndef inner():\n    return tf.missing\ntf.function(lambda: inner())()\n"
    )
    python(script, folder=tmp_path / "traces")
    stack = load(tmp_path / "traces").traces[0].fatal_error.stack
    own = [frame.function for frame in stack if frame.file == str(script)]
    assert own == ["<module>", "<lambda>", "inner"]


def test_reading_the_stack_of_a_running_thread_crashes_nothing():
    done = python(JOBS / "moving_threads.py")
    assert (done.returncode, results(done.stdout)) == (0, ["RESULT {'_bootstrap'}"])
