"""The curves that go with a comparison."""

from collections.abc import Iterator

import numpy as np

from ...analysis.changes.runs import Runs
from ...model.catalog import Array
from ...report import Plot, Series, Unit
from .training import Training

_MOST_POINTS = 300


def of(runs: Runs, training: Training) -> Iterator[Plot]:
    step = training.step or None
    mark = "the runs part" if step else ""
    good, bad = runs.gradients.curves
    if len(good[0]) > 1 and len(bad[0]) > 1:
        both = _series("good", *good, is_background=True), _series("bad", *bad)
        yield Plot("Gradient norm", Unit.NUMBER, both, step, mark)
    if training.first and not training.starts_apart:
        pair = training.first.pair
        series = _series(pair.bad.name, pair.track.steps, pair.track.distances)
        yield Plot("Distance between the runs' weights", Unit.SHARE, (series,), step, mark)
    if all(timing.is_known for timing in runs.timings):
        good, bad = ((t.speed.pace.numbers, t.speed.pace.step_us) for t in runs.timings)
        both = _series("good", *good, is_background=True), _series("bad", *bad)
        yield Plot("Time of a step", Unit.MICROSECONDS, both)


def _series(name: str, steps: Array, values: Array, is_background: bool = False) -> Series:
    rows = np.flatnonzero(np.isfinite(values))
    rows = rows[:: len(rows) // _MOST_POINTS + 1]
    return Series(name, tuple(steps[rows].tolist()), tuple(values[rows].tolist()), is_background)
