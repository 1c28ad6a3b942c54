import re

import pytest
from builder import ROOT, SAMPLES
from expectations import EXPECTED, assert_is_right

from tracediff.analyzer import load


@pytest.mark.parametrize("name", EXPECTED)
def test_each_examples_recording_gets_the_right_answer(name):
    assert_is_right(name, load(SAMPLES / name).diagnose())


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


def test_the_manual_has_a_section_for_every_kind_of_finding():
    code = "".join(
        path.read_text()
        for path in (ROOT / "analyzer" / "rules").glob("*.py")
        if path.stem != "summaries"
    )
    kinds = set(
        re.findall(
            r'(?:Cause\(|[Ff]inding\(|kind(?:, \w+)? = \(?|return \(?)\s*"([a-z0-9_]+)"', code
        )
    )
    manual = (ROOT / "docs" / "findings.md").read_text()
    assert len(kinds) > 25
    assert {kind for kind in kinds if f"`{kind}`" not in manual} == set()
