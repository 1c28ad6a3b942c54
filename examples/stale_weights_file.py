"""Each host loads weights from its own disk, and one host's copy is from an older run."""

import keras
import numpy as np
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank = strategy.cluster_resolver.task_id


def build(value):
    dense = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(value))
    return keras.Sequential([keras.Input((4,)), dense])


path = f"node{rank}.weights.h5"
build([2.0, 2.0, 1.0][rank]).save_weights(path)
with strategy.scope():
    model = build(0.0)
model.load_weights(path)
predictions = strategy.run(lambda: model(np.ones((2, 4), "float32")))
print(strategy.reduce("MEAN", predictions, axis=0))
