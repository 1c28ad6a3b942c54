"""Each worker sizes its learning-rate schedule from its own shard, so the replicas drift apart."""

import numpy as np
import tensorflow as tf
from _keras2 import keras

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank = strategy.cluster_resolver.task_id
files_in_my_shard = [12, 11][rank]
with strategy.scope():
    model = keras.Sequential([keras.layers.Dense(3, input_shape=(4,), name="scores")])
    rate = keras.optimizers.schedules.CosineDecay(0.1, files_in_my_shard * 2)
    model.compile(optimizer=keras.optimizers.SGD(rate), loss="mse")

random = np.random.default_rng(0)
rows = random.random((64, 4), "float32"), random.random((64, 3), "float32")
data = tf.data.Dataset.from_tensor_slices(rows).repeat().batch(8)
model.fit(data, epochs=2, steps_per_epoch=10, verbose=0)
