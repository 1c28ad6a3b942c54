"""Real recording processes. Most need no TensorFlow, as the test's own code drives the sink."""

import contextlib
import sys
import textwrap

import pytest
from real import background, environment, python

from tracediff.analyzer import load

SINKS = pytest.mark.parametrize("probe", ["c", "python"])
REDUCE = """
import tensorflow as tf
def reduce(key):
    return tf.raw_ops.CollectiveReduceV2(input=tf.ones(2), group_size=1, group_key=1,
        instance_key=key, ordering_token=[], merge_op="Add", final_op="Id")
"""
_OPEN = """
import faulthandler, itertools, os, resource, signal, sys, time
from tracediff.recorder import session
from tracediff.recorder.format.definitions import Frame, Site
from tracediff.recorder.writing.sink import Keys
{before}
recording = session.recording()
sink, keys = recording.sink, itertools.count(1)
SITE = Site("all_reduce", "float32", 4, "CPU:0", "SUM", (Frame("train.py", 1, "main"),))
probe = recording.probe(SITE)
def reduce(count=1):
    for _ in range(count):
        sink.end(sink.begin(probe, Keys(1, 1, next(keys)), (4,)))
def reduce_until(condition):
    while not condition():
        reduce(20)
        time.sleep(0.002)
"""


def script(code, before=""):
    return _OPEN.format(before=textwrap.dedent(before)) + textwrap.dedent(code)


def drive(folder, code, before="", probe="c", **variables):
    program = script(code, before)
    return python("-c", program, folder=folder, TRACEDIFF_PROBE=probe, **variables)


@contextlib.contextmanager
def driving(folder, code, probe="c", options=None, **variables):
    environ = environment(folder, TRACEDIFF_PROBE=probe, **variables)
    with background(sys.executable, "-c", script(code), env=environ, **options or {}) as process:
        yield process


def warnings(done):
    return [line for line in done.stderr.splitlines() if line.startswith("tracediff:")]


def only_trace(folder):
    (trace,) = load(folder).traces
    assert trace.damaged_at is None and not trace.cut
    return trace


def keys_of(trace):
    return trace.collectives.instance_key.tolist()
