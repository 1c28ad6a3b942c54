"""The hooks in Ray Train."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .process import exits


def watch_training(thread_runner: ModuleType) -> None:
    """Ray catches the training function's exception, and kills the worker once it returns."""
    real_run = getattr(getattr(thread_runner, "ThreadRunner", None), "run", None)
    if real_run is None:
        return

    @functools.wraps(real_run)
    def run(self: Any, target: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        @functools.wraps(target)
        def train() -> Any:
            try:
                return target()
            except Exception as error:
                exits.record_dying_exception()
                # Ray trims a fixed number of frames from the traceback that it shows.
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            finally:
                exits.record_exit()

        return real_run(self, train, *args, **kwargs)

    thread_runner.ThreadRunner.run = run


def watch_v1_training(session_module: ModuleType) -> None:
    """Ray Train V1 does the same, from a thread whose class Tune's trials share."""
    thread_class = getattr(session_module, "RunnerThread", None)
    real_run = getattr(thread_class, "run", None)
    real_propagate = getattr(thread_class, "_propagate_exception", None)
    if thread_class is None or real_run is None or real_propagate is None:
        return

    # The worker may be killed as soon as Ray has the error.
    @functools.wraps(real_propagate)
    def propagate(*args: Any, **kwargs: Any) -> Any:
        error = sys.exc_info()[1]
        while type(error).__name__ == "StartTraceback" and error and error.__cause__:
            error = error.__cause__  # Ray's mark for where the user's frames begin
        exits.record_dying_exception(error)
        return real_propagate(*args, **kwargs)

    @functools.wraps(real_run)
    def run(self: Any) -> Any:
        try:
            return real_run(self)
        finally:
            exits.record_exit()

    thread_class.run, thread_class._propagate_exception = run, propagate
