"""Reads traces and says where, and why, the ranks diverge.

>>> run = load("traces")
>>> run.diagnose().verdict
>>> run.to_dataframe()
"""

from tracediff.analyzer.limits import InputError
from tracediff.analyzer.loader import load
from tracediff.analyzer.report import Finding, Report, Side, Verdict
from tracediff.analyzer.run import Run

__all__ = ["Finding", "InputError", "Report", "Run", "Side", "Verdict", "load"]
