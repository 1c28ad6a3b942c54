"""Arming, and when a process gets a file."""

import json

import pytest
from driven import REDUCE, warnings
from real import (
    JOBS,
    python,
    results,
)

from tracediff.analyzer import load

WORKER_1 = json.dumps(
    {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 1}}
)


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


@pytest.mark.slow
def test_an_unwritable_folder_costs_one_warning(tmp_path):
    (tmp_path / "file").touch()
    done = python(JOBS / "forever.py", 3, folder=tmp_path / "file" / "traces")
    assert (done.returncode, len(results(done.stdout)), len(warnings(done))) == (0, 1, 1)


@pytest.mark.slow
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
