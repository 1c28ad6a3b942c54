"""Nothing shards the data, so two workers do the work of one."""

import numpy as np
import tensorflow as tf
from _keras2 import keras

keras.utils.set_random_seed(0)
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    model = keras.Sequential([keras.layers.Dense(8, input_shape=(4,)), keras.layers.Dense(1)])
    model.compile(optimizer="adam", loss="mse")


def whole_dataset(context):
    random = np.random.default_rng(0)
    rows = random.random((80, 4), "float32"), random.random((80, 1), "float32")
    return tf.data.Dataset.from_tensor_slices(rows).shuffle(80, seed=1).repeat().batch(4)


data = strategy.distribute_datasets_from_function(whole_dataset)
model.fit(data, steps_per_epoch=30, verbose=0)
print("RESULT", float(sum(np.abs(w).sum() for w in model.get_weights())).hex())
