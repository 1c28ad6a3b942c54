"""Correct: the chief builds and restores a model of its own, which shifts its layers' automatic
names, and then pauses for longer than the stall time. All workers restore one checkpoint."""

import tempfile
import time

import numpy as np
import tensorflow as tf
from _keras2 import keras

strategy = tf.distribute.MultiWorkerMirroredStrategy()
is_chief = strategy.cluster_resolver.task_id == 0


def build():
    return keras.Sequential([keras.layers.Dense(4, input_shape=(4,)), keras.layers.Dense(4)])


if is_chief:
    teacher = build()
keras.utils.set_random_seed(0)
with strategy.scope():
    model = build()
    model.compile("sgd", "mse", metrics=["mae"])
    weight = tf.Variable(1.0, name="weight")

rows = np.ones((32, 4), "float32"), np.ones((32, 4), "float32")
data = tf.data.Dataset.from_tensor_slices(rows).batch(8)
for _ in range(2):
    model.fit(data, validation_data=data, verbose=0)
    checkpoint = tf.train.Checkpoint(weight=weight)
    checkpoint.read(checkpoint.write(tempfile.mkdtemp() + "/weight"))
    if is_chief:
        path = tempfile.mkdtemp() + "/teacher"
        teacher.save_weights(path)
        teacher.load_weights(path)
        time.sleep(6)
print("RESULT", float(sum(np.abs(w).sum() for w in model.get_weights())).hex())
