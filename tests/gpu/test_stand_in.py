"""The stand-in GPU computes and counts rightly, or the tests that rest on it would say nothing."""

import pytest

pytestmark = pytest.mark.slow


def test_every_case_runs(unrecorded):
    assert {name: case["error"] for name, case in unrecorded.items() if "error" in case} == {}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("all_reduces", [[96] * 4] * 2),
        ("ring_all_reduces", [[7] * 4] * 2),
        ("broadcasts", [[3] * 4, [4] * 4]),
        ("gathers", [[3] * 4 + [5] * 4] * 2),
        ("training", [[-2] * 4] * 2),
        ("arithmetic_stays_on_the_device", [120, 25, 50, 50]),
    ],
)
def test_values_are_right(unrecorded, name, values):
    assert unrecorded[name]["values"] == values


def test_only_what_crosses_to_the_host_is_counted_as_such(unrecorded):
    def crossings(name):
        counts = unrecorded[name]["counts"]
        return counts["copies_to_host"], counts["bytes_to_host"], counts["host_blocks"]

    assert crossings("arithmetic_stays_on_the_device") == crossings("all_reduces") == (0, 0, 0)
    # Five steps on two devices: a condition's flag, and eight floats that a session fetches.
    assert crossings("a_branch") == (10, 10, 0)
    assert crossings("a_tf1_graph") == (10, 320, 10)


def test_each_nccl_collective_waits_for_its_input(unrecorded):
    assert unrecorded["gathers"]["counts"]["waits"] == 10
