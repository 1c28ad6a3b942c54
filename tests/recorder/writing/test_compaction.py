"""The size cap, in a folder that others use too."""

import os

import pytest
from driven import SINKS, drive, keys_of, only_trace, warnings

from tracediff.analyzer import load

SMALL = {"TRACEDIFF_MAX_MB": "0.25"}
DEFINE = """
def define(count):
    for _ in range(count):
        number = next(keys)
        site = SITE._replace(stack=(Frame("train.py", number, "main", "x" * 150),))
        sink.end(sink.begin(recording.probe(site), Keys(1, 1, number), ()))
        time.sleep(0.001)
"""


@SINKS
@pytest.mark.parametrize("moved", ["folder", "file"])
def test_a_trace_that_was_moved_goes_on_there_and_spares_its_successor(tmp_path, probe, moved):
    old, new = tmp_path / "traces", tmp_path / "earlier"
    pair = (old, new) if moved == "folder" else (old / "rank0.pb", new / "rank0.pb")
    code = f"""
    reduce(10)
    os.renames({str(pair[0])!r}, {str(pair[1])!r})
    os.mkdir(session.directory)
    with open(sink.path, "w") as file:
        file.write("another job's")
    first = os.fstat(sink.descriptor()).st_ino
    reduce_until(lambda: os.fstat(sink.descriptor()).st_ino != first)
    print(next(keys) - 1)
    """
    done = drive(old, code, probe=probe, **SMALL)
    assert (done.stderr, (old / "rank0.pb").read_text()) == ("", "another job's")
    trace = only_trace(new)
    assert trace.dropped and trace.exited_normally and keys_of(trace)[-1] == int(done.stdout)


@SINKS
@pytest.mark.parametrize("then", ["", "reduce_until(lambda: session.failed); time.sleep(0.1)"])
def test_a_deleted_folder_costs_one_warning_and_stays_deleted(tmp_path, probe, then):
    code = f"import shutil; reduce(); shutil.rmtree(session.directory); {then}"
    done = drive(tmp_path / "traces", code, probe=probe)
    (warning,) = warnings(done)
    assert done.returncode == 0 and "was deleted" in warning and not os.listdir(tmp_path)


def test_many_definitions_shorten_the_tail_and_keep_the_cap(tmp_path):
    code = f"""{DEFINE}
define(280)
sizes = []
reduce_until(lambda: sizes.append(sink.size) or len(sizes) > 400)
print(max(sizes))
"""
    done = drive(tmp_path, code, **SMALL)
    assert done.stderr == "" and int(done.stdout) < 200_000
    assert only_trace(tmp_path).dropped and keys_of(only_trace(tmp_path))[-1] == 8280


@SINKS
def test_definitions_without_end_stop_the_recording_under_the_cap(tmp_path, probe):
    done = drive(tmp_path, f"{DEFINE}define(1400)", probe=probe, **SMALL)
    (warning,), (trace,) = warnings(done), load(tmp_path).traces
    assert "TRACEDIFF_MAX_MB" in warning and trace.gave_up and trace.damaged_at is None
    assert 200_000 < (tmp_path / "rank0.pb").stat().st_size <= 250_000


def test_a_compaction_waits_for_a_record_that_is_being_written(tmp_path):
    code = """
    import threading
    from tracediff.recorder.writing import tracefile
    from tracediff.recorder.writing.compaction import Compactor
    reduce(8000)
    write_at, bridge, begun = tracefile.write_at, Compactor._bridge, threading.Event()
    def write_slowly(*arguments):
        if threading.current_thread() is writer:
            begun.set()
            time.sleep(0.3)
        write_at(*arguments)
    def bridge_beside_a_writer(*arguments):
        writer.start()
        begun.wait()
        return bridge(*arguments)
    writer = threading.Thread(target=reduce)
    tracefile.write_at, Compactor._bridge = write_slowly, bridge_beside_a_writer
    Compactor(recording, 250_000).compact()
    writer.join()
    """
    done = drive(tmp_path, code, probe="python")
    assert (done.returncode, done.stderr) == (0, "")
    trace = only_trace(tmp_path)
    assert trace.dropped and keys_of(trace)[-1] == 8001
