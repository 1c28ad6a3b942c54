"""How a release of TensorFlow hands out instance keys."""

from ..model.trace import Trace

SPARE_KEYS = (
    "In TensorFlow 2.13, each call of a tf.function first uses up spare keys, for every version of "
    "it that was traced."
)
RETRACE = (
    f"{SPARE_KEYS} So a retrace on one worker alone hangs the job: give the function an "
    "input_signature, or move to TensorFlow 2.14."
)


def spends_spare_keys(trace: Trace) -> bool:
    """If so, ranks that call different functions do not meet at one key. They wait at two."""
    return trace.process.versions.get("tensorflow", "").startswith("2.13.")
