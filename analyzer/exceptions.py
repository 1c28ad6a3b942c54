"""The ways in which input can be unusable."""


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
