"""Packing a function and its arguments for another process, or saying what cannot go."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import inspect
import io
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ..recorder.backports import zip_equal

_FRAMEWORKS = ("tensorflow", "keras", "tf_keras")
# Unpickling one of these would start TensorFlow's runtime, after which no strategy can be built.
_RUNTIME_CLASSES = frozenset(
    {"Tensor", "EagerTensor", "Variable", "DatasetV2", "StrategyBase", "Layer", "Metric"}
)
_DEEPEST = 8


class CannotSend(TypeError):
    """A function, or something that it uses, cannot be sent to a worker."""


class _MadeByTensorFlow(Exception):
    pass


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops its file name, which reports cite
            return marshal.loads, (marshal.dumps(value),)
        for kind in type(value).__mro__:
            if kind.__name__ in _RUNTIME_CLASSES and kind.__module__.split(".")[0] in _FRAMEWORKS:
                raise _MadeByTensorFlow
        return super().reducer_override(value)


def pack(function: Callable[..., object], args: Sequence[Any], kwargs: Mapping[str, Any]) -> bytes:
    """What worker.py reads."""
    __tracebackhide__ = True
    name = getattr(_innermost(function), "__name__", type(function).__name__)
    lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(function) for test in lazy):
        raise CannotSend(f"calling {name} would not run it: pass a plain function")
    try:
        inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
    except TypeError as error:
        raise CannotSend(
            f"a worker cannot call {name}: {error}. It gets `args` and `kwargs`, and no fixtures."
        ) from None
    except ValueError:  # it has no signature to check
        pass
    with _by_value(_local_modules(function)):
        try:
            return pickle.dumps(list(map(os.fspath, sys.path))) + _dumps((function, args, kwargs))
        except Exception as error:
            parts = [(f"argument {index + 1}", value) for index, value in enumerate(args)]
            parts += [(f"argument `{key}`", value) for key, value in kwargs.items()]
            problem = _explain(name, [*_parts(function), *parts], error)
    raise CannotSend(problem)


def _dumps(value: object) -> bytes:
    output = io.BytesIO()
    _Pickler(output).dump(value)
    return output.getvalue()


def _innermost(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _local_modules(function: Callable[..., object]) -> list[ModuleType]:
    """A worker should not import a test module, and under some of pytest's modes it could not."""
    modules = list(sys.modules.values())
    local = [module for module in modules if _is_test_module(module)]
    home = sys.modules.get(getattr(_innermost(function), "__module__", None) or "")
    return local + ([home] if home and not _is_importable(home) else [])


def _is_test_module(module: object) -> bool:
    # Through vars, as a lazy module would load itself to answer for an attribute.
    names = vars(module) if type(module) is ModuleType else {}
    is_rewritten = type(names.get("__loader__")).__module__.startswith("_pytest.")
    is_plugin = "-packages" in (names.get("__file__") or "")
    return is_rewritten and not is_plugin and sys.modules.get(names["__name__"]) is module


def _is_importable(module: ModuleType) -> bool:
    """Whether a new process that searched for the module's name would find its file."""
    parts, spec, folders = module.__name__.split("."), None, None
    for depth in range(len(parts)):
        name = ".".join(parts[: depth + 1])
        finders = (f for f in sys.meta_path if not type(f).__module__.startswith("_pytest."))
        spec = next(filter(None, (_find(finder, name, folders) for finder in finders)), None)
        if spec is None:
            return False
        folders = list(spec.submodule_search_locations or ())
    return spec is not None and spec.origin == getattr(module.__spec__, "origin", None)


def _find(finder: Any, name: str, folders: Any) -> importlib.machinery.ModuleSpec | None:
    with contextlib.suppress(ImportError, KeyError, AttributeError):
        spec: importlib.machinery.ModuleSpec | None = finder.find_spec(name, folders)
        return spec
    return None


@contextlib.contextmanager
def _by_value(modules: Sequence[ModuleType]) -> Iterator[None]:
    """The functions and classes of these modules are sent whole, and not by name."""
    with contextlib.ExitStack() as registered:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _explain(name: str, parts: Sequence[tuple[str, object]], error: Exception) -> str:
    """Follows the failure down to the thing that the user can replace."""
    path: list[str] = []
    seen: list[object] = []
    while len(path) < _DEEPEST:
        fresh = (part for part in parts if not any(part[1] is other for other in seen))
        failures = ((label, value, why) for label, value in fresh if (why := _failure(value)))
        if (found := next(failures, None)) is None:
            break
        label, value, error = found
        path.append(label)
        seen.append(value)
        parts = list(_parts(value))
    what = "it is or holds something"
    if path:
        what = f"it uses {', which uses '.join(path)} ({type(seen[-1]).__name__})"
    if isinstance(error, _MadeByTensorFlow):
        return (
            f"{name} cannot be sent to a worker: {what}, which holds state of this process's "
            "TensorFlow. Create tensors, variables, datasets, models and the strategy inside the "
            "function, and pass data as numpy arrays."
        )
    return (
        f"{name} cannot be sent to a worker: {what}, which cannot be pickled ({error}). "
        "Create that inside the function, or pass plain values such as a path."
    )


def _failure(value: object) -> Exception | None:
    try:
        _dumps(value)
    except Exception as error:
        return error
    return None


def _parts(value: object) -> Iterator[tuple[str, object]]:
    """What is pickled along with a callable, by the names that its author gave."""
    if isinstance(value, functools.partial):
        yield from _parts(value.func)
        yield from ((f"argument {index + 1}", arg) for index, arg in enumerate(value.args))
        yield from ((f"argument `{key}`", arg) for key, arg in value.keywords.items())
    elif inspect.ismethod(value):
        yield from _parts(value.__func__)
        attributes = getattr(value.__self__, "__dict__", {})
        yield from ((f"`self.{key}`", attribute) for key, attribute in attributes.items())
    elif isinstance(value, FunctionType):
        for name, cell in zip_equal(value.__code__.co_freevars, value.__closure__ or ()):
            with contextlib.suppress(ValueError):  # not assigned yet
                yield f"`{name}`", cell.cell_contents
        for name in _names(value.__code__):
            if name in value.__globals__:
                yield f"the global `{name}`", value.__globals__[name]
        for name, parameter in inspect.signature(value).parameters.items():
            yield f"the default of `{name}`", parameter.default


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
