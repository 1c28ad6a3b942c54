import re

import pytest
from builder import ROOT, SAMPLES
from expectations import EXPECTED, assert_is_right

from tracediff.analyzer import load


@pytest.mark.parametrize("name", EXPECTED)
def test_each_examples_recording_gets_the_right_answer(name):
    assert_is_right(name, load(SAMPLES / name).diagnose(), is_recording=True)


def test_every_example_has_an_answer_and_a_recording():
    examples = {path.stem for path in (ROOT / "examples").glob("[a-z]*.py")}
    assert examples == set(EXPECTED) == {path.parent.name for path in SAMPLES.glob("*/*.pb")}


def test_samples_hold_no_path_or_name_of_the_machine_that_made_them():
    for path in SAMPLES.glob("*/*.pb"):
        assert not re.search(
            rb"/(tmp|home|root|work|Users|usr|opt)/|site-packages", path.read_bytes()
        )
        assert load(path).traces[0].process.host == "localhost"


def test_an_error_message_keeps_no_tensor_values():
    message = load(SAMPLES / "keras3_fit").traces[0].fatal_error.message
    assert "shape=(4, 4)" in message and not re.search(r"\d\.\d{4}", message)


def test_no_example_or_sample_carries_a_marker_that_a_report_would_print():
    for path in (*(ROOT / "examples").glob("*.py"), *SAMPLES.glob("*/*.pb")):
        assert not re.search(rb"# (CULPRIT|CAUSE)", path.read_bytes()), path
