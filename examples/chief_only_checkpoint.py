"""Only the chief saves a checkpoint, and saving reads a metric that needs every worker."""

import tempfile

import numpy as np
import tensorflow as tf
from _keras2 import keras

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    model = keras.Sequential([keras.layers.Dense(8, input_shape=(4,)), keras.layers.Dense(1)])
    model.compile(optimizer="sgd", loss="mse")
    error = keras.metrics.Mean(name="running_error")

rows = np.ones((64, 4), "float32"), np.ones((64, 1), "float32")
data = tf.data.Dataset.from_tensor_slices(rows).repeat().batch(8)
for _epoch in range(2):
    model.fit(data, steps_per_epoch=4, verbose=0)
    if strategy.cluster_resolver.task_id == 0:
        tf.train.Checkpoint(error=error).save(tempfile.mkdtemp() + "/ckpt")
