"""The hook in Ray Train."""

import functools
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
