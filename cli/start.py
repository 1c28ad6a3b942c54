"""The installed command. An environment that only records gets a message, not a traceback."""

import sys
from typing import NoReturn

from ..recorder.requirements import protobuf_fault


def main() -> None:
    if fault := protobuf_fault():
        _refuse(f"{fault}. Read the traces in another environment")
    try:
        from . import main as commands

        commands.main()
    except ModuleNotFoundError as error:
        if not error.name or error.name.startswith("tracediff"):
            raise
        _refuse(
            f"this command needs {error.name}, which is not installed. Install tracediff without "
            "--no-deps, here or wherever you read the traces"
        )


def _refuse(reason: str) -> NoReturn:
    print(f"Error: {reason}.", file=sys.stderr)
    sys.exit(2)
