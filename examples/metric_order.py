"""The workers list their metrics in two orders. Both exit 0, and log a mix of the two metrics."""

import tensorflow as tf
from _keras2 import keras

strategy = tf.distribute.MultiWorkerMirroredStrategy()
# As list({"mae", "mape"}) does, since each process hashes strings in its own way.
metrics = sorted(["mae", "mape"], reverse=strategy.cluster_resolver.task_id == 1)
with strategy.scope():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", metrics=metrics)
data = tf.data.Dataset.from_tensor_slices((tf.ones((16, 4)), tf.ones((16, 1)))).batch(8)
print(model.fit(data, verbose=0).history)
