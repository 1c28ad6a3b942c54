"""Tests for your own training code.

>>> def test_the_workers_agree():
...     tracediff.testing.run("train.py", workers=2).raise_if_problem()
"""

from .jobs import run
from .sending import CannotSend

__all__ = ["CannotSend", "run"]
