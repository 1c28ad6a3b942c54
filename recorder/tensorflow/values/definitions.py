"""What summaries refer to. These outlive the size cap."""

from typing import Any

from ...format.definitions import Entry, Layout, Stack
from ...writing.recording import Recording, text


def layout_id(recording: Recording, layout: Layout) -> int:
    def described(entry: Entry) -> dict[str, Any]:
        stack = recording.stack(entry.stack)
        return entry._asdict() | {"name": text(entry.name), "role": int(entry.role), "stack": stack}

    def fields() -> dict[str, Any]:
        return layout._asdict() | {"entries": [described(entry) for entry in layout.entries]}

    return recording.define("layout", layout, fields)


def write_assignment(recording: Recording, variable: str, stack: Stack, step: int) -> None:
    """Once for each variable and place."""

    def fields() -> dict[str, Any]:
        when = {"step": step, "progress": recording.sink.progress}
        return {"variable": variable, "stack": recording.stack(stack), **when}

    recording.define("assignment", (variable, stack), fields)
