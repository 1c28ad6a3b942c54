"""The ways in which input can be unusable, and the failure of a user's test."""

from typing import Any


class InputError(ValueError):
    """The input cannot be used. The message names the file and the cause."""


class NotATrace(InputError):
    """Some other kind of file, which a folder may well hold."""


class EmptyTrace(InputError):
    """A trace that ends before it says whose it is."""


class OverLimit(InputError):
    """Past one of the reader's limits."""


class NoTraces(InputError):
    """Nothing to read, or nothing yet."""


class NoSuchAttempt(InputError):
    """The attempt that was asked for is not there, or not yet."""


class ProblemFound(AssertionError):
    """Raised by `Report.raise_if_problem`. Its message is the report."""

    report: Any
