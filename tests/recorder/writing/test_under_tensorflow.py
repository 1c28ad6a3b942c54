"""A full disk and a kill, in a job that runs real collectives."""

import sys

import pytest
from driven import REDUCE, SINKS, warnings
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


@SINKS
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


@SINKS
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
