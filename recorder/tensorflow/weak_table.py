"""Notes on TensorFlow's objects that do not keep them alive."""

import functools
import weakref
from typing import Any


class WeakTable:
    """Keyed by identity: tensors and variables are not hashable, and must not be kept alive."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], Any]] = {}

    def put(self, key: Any, value: Any) -> None:
        # A callback in Python could be where a signal's handler runs, and would swallow its error.
        forget = functools.partial(self._entries.pop, id(key))
        self._entries[id(key)] = weakref.ref(key, forget), value

    def get(self, key: Any) -> Any:
        entry = self._entries.get(id(key))
        return entry[1] if entry else None
