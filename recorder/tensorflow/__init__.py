"""Every use of TensorFlow's private API. Each hook may be missing in some release."""

import importlib

from .. import session
from ..stacks.interruptions import is_the_jobs

# Module, and what goes unseen without it.
_HOOKS = (
    ("probes", "collectives in graphs"),
    ("eager", "eager collectives"),
    ("functions", "collectives in tf.function"),
    ("origins", "the lines and labels of collectives in graphs"),
    ("tf1_graphs", "collectives in TF1 sessions"),
    ("callers", "lines across replica threads and AutoGraph"),
    ("labels", "the variables behind gradients"),
    ("values.hooks", "the values of weights and gradients"),
    ("strategies", "the set-up of strategies"),
    ("parameter_servers", "the tasks of ParameterServerStrategy"),
    ("draws", "random numbers without a seed"),
    ("datasets", "the shuffling and sharding of datasets"),
    ("callbacks", "the callbacks of Keras"),
    ("checkpoints", "checkpoint restores"),
    ("saves", "checkpoint saves"),
    ("blind_spots", "any use of DTensor or NCCL ops"),
)


def install() -> None:
    for name, covers in _HOOKS:
        try:
            importlib.import_module(f"{__name__}.{name}").install()
        except Exception as error:
            if is_the_jobs(error):
                raise
            session.note_missing_hook(covers, repr(error))
