"""Early stopping looks at a score that each worker computes alone, so one leaves fit early."""

import numpy as np
import tensorflow as tf
from _keras2 import keras

strategy = tf.distribute.MultiWorkerMirroredStrategy()
local_scores = [[0.5, 0.6, 0.7, 0.8], [0.5, 0.4, 0.7, 0.8]][strategy.cluster_resolver.task_id]


class StopWhenWorse(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        if epoch and local_scores[epoch] < local_scores[epoch - 1]:
            self.model.stop_training = True


with strategy.scope():
    model = keras.Sequential([keras.layers.Dense(1, input_shape=(4,))])
    model.compile("sgd", "mse")

rows = np.ones((64, 4), "float32"), np.ones((64, 1), "float32")
data = tf.data.Dataset.from_tensor_slices(rows).repeat().batch(8)
model.fit(data, epochs=4, steps_per_epoch=3, callbacks=[StopWhenWorse()], verbose=0)
print(model.evaluate(data, steps=2, verbose=0))
