"""Telling our own failures from exceptions that belong to the job.

Python runs a signal handler on top of whatever frame is current, so what a handler raises, say to
enforce a time limit, surfaces in the recorder's code too. It must reach the job untouched.
"""

from __future__ import annotations

from types import FrameType

from ..backports import stdlib_module_names

_CALLED_BY_US = frozenset(
    ("tracediff", "tensorflow", "keras", "tf_keras", "numpy", "google", *stdlib_module_names())
)
_TAKES_VARARGS = 0x04


def is_the_jobs(error: BaseException) -> bool:
    """Whether a signal handler raised `error`, or another thread threw it into this one."""
    if not isinstance(error, Exception) or _is_foreign(type(error).__module__):
        return True
    entry = error.__traceback__
    while entry := entry and entry.tb_next:
        if _could_be_a_handler(entry.tb_frame):
            return True
    return False


class suppress_ours:
    """Like contextlib.suppress, but what belongs to the job passes."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, self._kinds) and not is_the_jobs(error)


def _could_be_a_handler(frame: FrameType) -> bool:
    """By its looks, as a handler may uninstall itself and delete its arguments before it raises."""
    code = frame.f_code
    is_special = code.co_name.startswith("__") and code.co_name != "__call__"
    takes_two = code.co_argcount >= 2 or bool(code.co_flags & _TAKES_VARARGS)
    return takes_two and not is_special and _is_foreign(frame.f_globals.get("__name__"))


def _is_foreign(module: object) -> bool:
    return str(module).partition(".")[0] not in _CALLED_BY_US
