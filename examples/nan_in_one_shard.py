"""One row of one worker's data is NaN. One step later every weight on every worker is."""

import numpy as np
import tensorflow as tf
from _keras2 import keras

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    model = keras.Sequential([keras.layers.Dense(8, input_shape=(4,)), keras.layers.Dense(1)])
    model.compile(optimizer="adam", loss="mse")


def shard(context):
    random = np.random.default_rng(context.input_pipeline_id)
    features, labels = random.random((80, 4), "float32"), random.random((80, 1), "float32")
    if context.input_pipeline_id == 2:
        features[4 * 12 + 1, 3] = np.nan
    return tf.data.Dataset.from_tensor_slices((features, labels)).batch(4)


data = strategy.distribute_datasets_from_function(shard)
model.fit(data, steps_per_epoch=20, verbose=0)
