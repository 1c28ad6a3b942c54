"""From the words that a user gave to the command that each worker runs."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from ..analyzer import InputError

_PYTHON_SUFFIXES = (".py", ".pyw", ".pyc", ".pyz", ".zip")


def module_command(words: Sequence[str]) -> list[str]:
    if not all(part.isidentifier() for part in words[0].replace("-", "_").split(".")):
        raise InputError(f"{words[0]} is not the name of a module, such as pkg.train")
    return [sys.executable, "-m", *words]


def command_of(words: Sequence[str], as_typed: bool = False) -> list[str]:
    """A Python script runs in this Python, which can record. Anything else runs by itself.

    With `as_typed`, so does an executable without Python's suffix, whose `#!` line then decides.
    """
    name, arguments = words[0], words[1:]
    path = Path(name)
    if not os.path.isfile(path):
        if shutil.which(name):
            return list(words)
        if os.path.isdir(path):
            raise InputError(f"{name} is a folder. To run a package, write: -m {path.name}")
        raise InputError(f"there is no file or command {name}")
    if path.suffix in _PYTHON_SUFFIXES:
        return [sys.executable, *words]
    try:
        with path.open("rb") as file:
            first_line = file.readline(256)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    has_interpreter, is_executable = first_line.startswith(b"#!"), os.access(path, os.X_OK)
    if has_interpreter:
        is_python = b"python" in first_line and not (as_typed and is_executable)
    else:
        is_python = b"\0" not in first_line and path.suffix != ".sh"
    if is_python:
        return [sys.executable, *words]
    if not is_executable:
        raise InputError(f"{name} is not executable. Run chmod +x on it, or name its interpreter.")
    if first_line.endswith(b"\r\n") and has_interpreter:
        raise InputError(f"{name} has Windows line endings, so the system misreads its #! line")
    if not has_interpreter and path.suffix == ".sh":
        return ["/bin/sh", *words]
    return [str(path.absolute()), *arguments]
