"""What Python 3.9 lacks. The analyzer and the dashboard use these too."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

__all__ = ["pairwise", "stdlib_module_names", "zip_equal"]
T = TypeVar("T")

if TYPE_CHECKING:
    from builtins import zip as zip_equal
elif sys.version_info >= (3, 10):
    zip_equal = functools.partial(zip, strict=True)
else:

    def zip_equal(*iterables: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
        missing = object()
        for items in itertools.zip_longest(*iterables, fillvalue=missing):
            if any(item is missing for item in items):
                raise ValueError("zip() arguments have different lengths")
            yield items


def pairwise(items: Iterable[T]) -> Iterator[tuple[T, T]]:
    earlier, later = itertools.tee(items)
    next(later, None)
    return zip(earlier, later)


def stdlib_module_names() -> Iterable[str]:
    if sys.version_info >= (3, 10):
        return sys.stdlib_module_names
    folder = os.path.dirname(os.__file__)
    folders = filter(os.path.isdir, (folder, os.path.join(folder, "lib-dynload")))
    files = itertools.chain.from_iterable(map(os.listdir, folders))
    return {*sys.builtin_module_names, *(name.partition(".")[0] for name in files)}
