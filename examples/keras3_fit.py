"""The user calls Keras 3 model.fit under MultiWorkerMirroredStrategy, as in the old tutorial.
All workers run the same code, so nothing diverges."""

import keras
import numpy as np
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
x = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
data = tf.data.Dataset.from_tensor_slices((x, x.sum(1, keepdims=True))).batch(8)
with strategy.scope():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
history = model.fit(data, epochs=2, verbose=0)
print("done", history.history, model.get_weights()[0].ravel())
