import random

import pytest
from real import JOBS, TENSORFLOW, python, results

from tracediff.analyzer import load
from tracediff.analyzer.model.stacks import own_frames

pytestmark = pytest.mark.slow


def test_each_place_that_draws_without_a_seed_is_recorded_once(tmp_path):
    done = python(JOBS / "draw_cases.py", folder=tmp_path)
    assert done.returncode == 0 and "tracediff:" not in done.stderr, done.stderr[-3000:]
    draws = load(tmp_path).traces[0].setup.draws
    has_keras3 = TENSORFLOW >= (2, 16)
    keras_seed = random.Random(5).randint(1, 10**9) if has_keras3 else 0
    assert results(done.stdout) == [f"RESULT {keras_seed}"] * has_keras3
    assert [(draw.stack[own_frames(draw.stack)[-1]].function, draw.seed) for draw in draws] == [
        ("before_the_strategy", 0),
        ("in_a_loop", 0),
        ("in_a_graph", 0),
        ("in_keras", keras_seed),
    ]
