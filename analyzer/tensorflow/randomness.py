"""What the stack of a random draw shows of its purpose."""

import re

from ...recorder.format.definitions import Owner, Stack


def is_initializer(stack: Stack) -> bool:
    files = (frame.file for frame in stack if frame.owner == Owner.FRAMEWORK)
    return any("/initializers/" in file or "/init_ops" in file for file in files)


def layer_of(stack: Stack) -> str:
    """The kind of Keras layer that drew, such as "dropout". Empty if none did."""
    files = [frame.file for frame in stack if frame.owner == Owner.FRAMEWORK]
    # A layer's own file lies in a folder for its family. layers/layer.py is their base.
    found = (re.search(r"keras/src/layers/\w+/(\w+)\.py$", file) for file in reversed(files))
    return next((match[1] for match in found if match), "")
