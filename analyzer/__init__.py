"""Reads traces and says where, and why, the ranks diverge.

>>> run = load("traces")
>>> run.diagnose().verdict
>>> run.to_dataframe()
"""

from .exceptions import InputError
from .report import Attempt, Finding, Report, Side, Verdict
from .run import Run, load

__all__ = ["Attempt", "Finding", "InputError", "Report", "Run", "Side", "Verdict", "load"]
