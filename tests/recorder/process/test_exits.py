"""How a process ends."""

import pytest
from driven import REDUCE, SINKS, drive, only_trace, warnings
from real import python

from tracediff.analyzer import load


def test_an_exit_status_that_python_never_shows_us_is_recorded(tmp_path):
    code = "from tracediff.recorder import session; session.recording(); raise SystemExit(200)"
    assert python("-c", code, folder=tmp_path).returncode == 200
    assert load(tmp_path).traces[0].exit.status == 200


@SINKS
def test_a_relative_folder_and_an_exit_status_outlast_a_fork_and_a_chdir(tmp_path, probe):
    code = """
    if os.fork() == 0:
        os._exit(7)
    os.wait()
    os.chdir("/")
    os.close(sink.descriptor())
    reduce(1000)
    sys.exit(3)
    """
    done = drive("traces", code, probe=probe, cwd=tmp_path)
    trace = only_trace(tmp_path / "traces")
    assert (done.returncode, trace.exit.status, len(trace.collectives)) == (3, 3, 1000)


@SINKS
@pytest.mark.parametrize("spool", ["0", "1"])
def test_a_forked_worker_has_a_trace_of_its_own_with_its_exception(tmp_path, probe, spool):
    code = """
    import multiprocessing
    def work():
        own = session.recording()
        own.sink.end(own.sink.begin(own.probe(SITE), Keys(1, 1, 1), ()))
        raise KeyError("in the child")
    reduce(3)
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start(), child.join()
    reduce(3)
    """
    done = drive(tmp_path, code, probe=probe, TRACEDIFF_SPOOL=spool)
    assert (done.returncode, warnings(done)) == (0, [])
    parent, child = sorted(map(only_trace, tmp_path.iterdir()), key=lambda t: t.exit.status)
    assert (len(parent.collectives), parent.exited_normally) == (6, True)
    assert (len(child.collectives), child.collectives[0].occurrence) == (1, 0)
    assert (child.fatal_error.type, child.exit.status) == ("KeyError", 1)


@pytest.mark.slow
def test_an_error_while_tracing_a_lambda_lists_each_frame_once(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        f"{REDUCE}reduce(1)\ndef inner():\n    return tf.missing\ntf.function(lambda: inner())()\n"
    )
    python(script, folder=tmp_path / "traces")
    stack = load(tmp_path / "traces").traces[0].fatal_error.stack
    own = [frame.function for frame in stack if frame.file == str(script)]
    assert own == ["<module>", "<lambda>", "inner"]
