"""What to do about a collective that only some ranks run."""

from ..model.catalog import Origin
from . import frames

CREATE_EVERYWHERE = (
    "creating a variable in the strategy's scope is a broadcast. Create it on every worker, "
    "or outside the scope if one worker alone needs it."
)
SAVE_EVERYWHERE = (
    "saving reads variables that need every worker. Save on all of them, and give all but "
    "the chief a temporary path."
)
RESTORE_EVERYWHERE = (
    "restoring broadcasts nothing. Put the checkpoint where every worker can read it, and "
    "restore the same one on all of them."
)
READ_EVERYWHERE = (
    "reading a metric, or any ON_READ variable, outside strategy.run is an all-reduce. "
    "Read it on every worker, and log it on one."
)
RUN_EVERYWHERE = (
    "every worker must run the same collectives in the same order. Run this line on all of "
    "them, and keep only the use of its result behind the condition."
)
AGREE_ON_CONDITION = (
    "the workers decided differently whether to run a collective. All-reduce the condition "
    "first, so that all of them take the same branch, or move the collective out of it."
)
EQUAL_STEPS = (
    "every worker must run the same number of steps. Repeat the dataset and fix the step "
    "count, or use strategy.experimental_distribute_dataset, which evens out the last steps. "
    "Decide an early stop from an all-reduced value."
)
EQUAL_EPOCHS = (
    "every worker must run the same number of epochs. Give all of them the same epochs, "
    "initial_epoch and callbacks, and set stop_training only from values that all of them share."
)
SAME_ORDER = (
    "every worker must run its collectives in the same order. Iterate over sorted names: "
    "sets, folder listings and dicts filled from them differ from process to process."
)
_BY_FUNCTION = (
    (("restore", "load_weights", "load_model"), RESTORE_EVERYWHERE),
    (("save", "save_weights", "save_model", "write", "_save_model", "export"), SAVE_EVERYWHERE),
    (
        ("evaluate", "predict", "test_on_batch", "predict_on_batch"),
        "evaluate and predict run collectives too. Call them on every worker, or on a copy of "
        "the model that was built outside the strategy's scope.",
    ),
)


def for_lone_collective(origin: Origin) -> str | None:
    """None unless the collective is one that TensorFlow or Keras runs without being asked."""
    functions = frames.functions(origin.stack)
    for names, fix in _BY_FUNCTION:
        if functions.intersection(names):
            return fix
    return {"create": CREATE_EVERYWHERE, "read": READ_EVERYWHERE}.get(origin.label.purpose)
