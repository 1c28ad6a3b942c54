"""The job's signal handlers run in the middle of the writer's methods."""

import pytest
from driven import SINKS, drive, only_trace

INTERRUPTED = """
def record():
    number = next(keys)
    site = SITE._replace(stack=(Frame("train.py", number, "main"),))
    sink.end(sink.begin(recording.probe(site), Keys(1, 1, number), ()))
    sink.seal()
    finished.append(number)

def interrupt(number, frame):
    raised.append(1)
    {action}
    raise TimeoutError

finished, raised, heard = [], [], 0
signal.signal(signal.SIGALRM, interrupt)
for turn in range(1000):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.00002 + turn % 97 / 500_000)
        while len(raised) == turn:
            record()
    except TimeoutError:
        heard += 1
print(heard, sink.error, *finished)
"""


@SINKS
@pytest.mark.parametrize(
    ("action", "heard"), [("pass", 1000), ("record()", 1000), ("return record()", 0)]
)
def test_a_handler_that_raises_or_records_leaves_a_whole_trace(tmp_path, probe, action, heard):
    done = drive(tmp_path, INTERRUPTED.format(action=action), probe=probe)
    assert done.stderr == ""
    times_heard, error, *finished = map(int, done.stdout.split())
    lines = {r.instance_key: r.origin.stack[-1].line for r in only_trace(tmp_path).collectives}
    assert (times_heard, error) == (heard, 0) and set(finished) <= set(lines)
    assert all(key == line for key, line in lines.items())


def test_an_opening_that_is_interrupted_leaves_one_trace(tmp_path):
    before = """
    from tracediff.recorder.process import exits
    watch_exits, exits.watch_exits = exits.watch_exits, lambda: signal.raise_signal(signal.SIGINT)
    try:
        session.recording()
    except KeyboardInterrupt:
        exits.watch_exits = watch_exits
    """
    assert drive(tmp_path, "reduce(3)", before).stderr == ""
    assert [file.name for file in tmp_path.iterdir()] == ["rank0.pb"]
    assert len(only_trace(tmp_path).collectives) == 3
