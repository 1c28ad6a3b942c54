"""What the stack of a random draw shows of its purpose."""

from ...recorder.format.definitions import Owner, Stack


def is_initializer(stack: Stack) -> bool:
    files = (frame.file for frame in stack if frame.owner == Owner.FRAMEWORK)
    return any("/initializers/" in file or "/init_ops" in file for file in files)
