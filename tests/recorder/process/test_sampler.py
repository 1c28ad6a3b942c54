import gc
import sys
import threading
import weakref

import pytest
from builder import cluster
from driven import REDUCE
from real import python

from tracediff.analyzer import load
from tracediff.recorder.process.sampler import Sampler


@pytest.fixture
def rank(job):
    return job.rank(cluster(1))


@pytest.fixture
def trainer(rank):
    """A training thread that holds an object and waits, until the test lets it return."""
    arrived, go, deaths = threading.Event(), threading.Lock(), []

    def read_batch():
        batch = threading.Event()
        weakref.finalize(batch, lambda: deaths.append(threading.current_thread().name))
        arrived.set() or go.acquire()

    def finish():
        go.release()
        thread.join()
        return deaths

    go.acquire()
    thread = threading.Thread(target=read_batch, name="trainer")
    thread.start()
    arrived.wait()
    rank.recording.training_thread = thread.ident
    yield finish
    if thread.is_alive():
        finish()


def test_samples_add_up_by_line_and_are_written_by_the_jobs_thread(job, rank, trainer):
    sampler = Sampler(rank.recording, 10**6)
    start = sampler._sampled
    for seconds in (1, 2, 3):
        sampler.sample(start + seconds)
    assert load(job.folder).traces[0].samples == ()
    rank.recording.chore()
    (samples,) = load(job.folder).traces[0].samples
    assert (sum(samples.milliseconds), any(samples.in_graph)) == (3000, False)
    assert {stack[-1].source for stack in samples.stacks} == {"arrived.set() or go.acquire()"}
    assert rank.recording.chore is None


def test_a_sampled_threads_objects_die_on_time_and_on_that_thread(rank, trainer):
    sampler = Sampler(rank.recording, 10**6)
    sampler.sample(sampler._sampled + 1)
    assert trainer() == ["trainer"]
    sampler.sample(sampler._sampled + 1)  # the thread is gone


@pytest.mark.skipif(sys.version_info < (3, 11), reason="a call makes a frame object")
def test_sampling_starts_no_collection_even_when_one_is_due(rank, trainer):
    sampler, collections, before = Sampler(rank.recording, 10**6), [], gc.get_threshold()
    times = iter([sampler._sampled + seconds for seconds in range(200)])
    during = False
    gc.callbacks.append(lambda *_: during and collections.append(1))
    gc.set_threshold(1)
    try:
        for now in times:
            due = [[set() for _ in range(3)], set()]
            during = True
            sampler.sample(now)
            during = False
            del due
    finally:
        gc.set_threshold(*before)
        gc.callbacks.pop()
    assert (collections, gc.isenabled()) == ([], True)


def test_a_collector_that_the_job_turned_off_stays_off(rank, trainer):
    sampler = Sampler(rank.recording, 10**6)
    gc.disable()
    try:
        sampler.sample(sampler._sampled + 1)
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_sampled_stacks_cannot_crowd_a_capped_trace(job, rank):
    sampler = Sampler(rank.recording, cap_bytes=80_000)
    for number in range(50):
        source = "\n" * number + "sampler.sample(sampler._sampled + 1)"
        exec(compile(source, "train.py", "exec"))
        sampler.write()
    written = load(job.folder).traces[0].samples
    assert len({stack for samples in written for stack in samples.stacks if stack}) == 10
    assert sum(sum(samples.milliseconds) for samples in written) == 50_000


@pytest.mark.slow
def test_a_real_job_is_sampled_between_its_steps_and_inside_them(tmp_path):
    """Each phase goes on until the trace shows it, so no timing decides the test."""
    (tmp_path / "train.py").write_text(f"""{REDUCE}
import os, time
from tracediff.analyzer import load
def has(source, in_graph):
    (trace,) = load(os.environ["TRACEDIFF_DIR"]).traces
    found = (pair for s in trace.samples for pair in zip(s.stacks, s.in_graph))
    return any(s and s[-1].source == source and g == in_graph for s, g in found)
@tf.function
def step():
    tf.py_function(lambda: time.sleep(0.2), [], [])
    return reduce(1)
step()
while not has("_ = step()", True):
    _ = step()
while not has("time.sleep(0.2)", False):
    time.sleep(0.2)
    reduce(2)
""")
    done = python(tmp_path / "train.py", folder=tmp_path / "traces")
    assert (done.returncode, "tracediff:" in done.stderr) == (0, False), done.stderr
