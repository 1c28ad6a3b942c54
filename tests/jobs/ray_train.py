"""A Ray Train job. If `broken`, one worker alone saves a checkpoint. If `raises`, one raises."""

import os
import sys
import tempfile

import ray
from ray.train import RunConfig, ScalingConfig
from ray.train.tensorflow import TensorflowTrainer


def train(config):
    import numpy as np
    import tensorflow as tf
    import tf_keras as keras

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        model = keras.Sequential(
            [keras.layers.Dense(4, input_shape=(4,)), keras.layers.BatchNormalization()]
        )
        model.compile("sgd", "mse")
    data = tf.data.Dataset.from_tensors((np.ones((8, 4), "float32"),) * 2).repeat()
    for _ in range(2):
        model.fit(data, steps_per_epoch=2, verbose=0)
        if config["raises"] and ray.train.get_context().get_world_rank() == 1:
            raise ValueError("a bad batch")
        if not config["broken"] or ray.train.get_context().get_world_rank() == 0:
            model.save_weights(tempfile.mkdtemp() + "/weights")  # checkpoint


ray.init(
    num_cpus=4,
    include_dashboard=False,
    object_store_memory=100 * 2**20,
    runtime_env={"env_vars": {"TRACEDIFF_DIR": os.path.abspath("traces")}},
)
TensorflowTrainer(
    train,
    train_loop_config={fault: fault in sys.argv for fault in ("broken", "raises")},
    scaling_config=ScalingConfig(num_workers=2),
    run_config=RunConfig(storage_path=os.path.abspath("results")),
).fit()
