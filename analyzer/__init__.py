"""Reads traces and says where, and why, the ranks diverge.

>>> run = load("traces")
>>> run.diagnose().verdict
>>> run.to_dataframe()
"""

from .comparison import Change, Comparison
from .exceptions import InputError, ProblemFound
from .report import Attempt, Finding, Report, Side, Verdict
from .run import Run, load

__all__ = [
    "Attempt",
    "Change",
    "Comparison",
    "Finding",
    "InputError",
    "ProblemFound",
    "Report",
    "Run",
    "Side",
    "Verdict",
    "load",
]
