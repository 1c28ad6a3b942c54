"""Records a TensorFlow process's collectives. Importing this package starts nothing."""

import os

__version__ = "0.1.0"
__all__ = ["start"]


def start(directory: "str | os.PathLike[str]") -> None:
    """Record this process into `directory`, as setting TRACEDIFF_DIR would have.

    Call it before or after importing TensorFlow, but before building the strategy.
    Later calls change nothing.
    """
    from . import startup

    startup.arm(os.path.abspath(os.path.expanduser(directory)))
