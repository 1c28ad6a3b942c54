"""Only the chief copies pretrained weights in. All collectives match, and the replicas differ."""

import numpy as np
import tensorflow as tf
from _keras2 import keras

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    model = keras.Sequential(
        [keras.layers.Dense(8, input_shape=(4,), name="stem"), keras.layers.Dense(1, name="head")]
    )
    model.compile(optimizer="sgd", loss="mse")

if strategy.cluster_resolver.task_id == 0:
    pretrained = [np.full((4, 8), 0.5, "float32"), np.zeros(8, "float32")]
    model.get_layer("stem").set_weights(pretrained)

random = np.random.default_rng(0)
rows = random.random((64, 4), "float32"), random.random((64, 1), "float32")
data = tf.data.Dataset.from_tensor_slices(rows).repeat().batch(8)
model.fit(data, epochs=2, steps_per_epoch=5, verbose=0)
