"""Standing in for TensorFlow's functions and modules."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

from ..stacks.frames import OWN_FOLDER

Function = Callable[..., Any]


def wrap(owner: Any, name: str) -> Callable[[Function], None]:
    """Replace `owner.name` by the decorated function, which gets the original first."""
    original = getattr(owner, name)

    def replace(replacement: Function) -> None:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                return replacement(original, *args, **kwargs)
            except BaseException as error:
                drop_own_frames(error)
                raise

        setattr(owner, name, wrapper)

    return replace


def drop_own_frames(error: BaseException) -> None:
    """The job's tracebacks stay as they would be without us. Call it just before a bare raise."""
    kept = []
    entry = error.__traceback__
    while entry:
        if not entry.tb_frame.f_code.co_filename.startswith(OWN_FOLDER):
            kept.append(entry)
        entry = entry.tb_next
    inner = None
    for entry in reversed(kept):
        entry.tb_next, inner = inner, entry
    error.__traceback__ = inner
    if sys.version_info < (3, 11):
        # There, raise takes the traceback from sys.exc_info(), which only C can set.
        handled = [ctypes.py_object(part) for part in (type(error), error, inner)]
        for part in handled:
            ctypes.pythonapi.Py_IncRef(part)  # the next call steals them
        ctypes.pythonapi.PyErr_SetExcInfo(*handled)


class ModuleView:
    """A module as one other module sees it, so that a patch costs no other op anything."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def private_view(module: Any, name: str) -> Any:
    view = ModuleView(getattr(module, name))
    setattr(module, name, view)
    return view
