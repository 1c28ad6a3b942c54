"""One worker hits a bad record. Its `finally` block then saves, which needs every worker, so
TensorFlow reports a mismatch that is not the cause."""

import tempfile

import tensorflow as tf
from _keras2 import keras

strategy = tf.distribute.MultiWorkerMirroredStrategy()
records = [["1", "2", "3", "4"], ["1", "2", "n/a", "4"]][strategy.cluster_resolver.task_id]
with strategy.scope():
    mean = keras.metrics.Mean()


@tf.function
def step(value):
    return strategy.reduce("SUM", strategy.run(lambda: tf.fill([8], value)), axis=None)


try:
    for record in records:
        value = float(record)
        step(tf.constant(value))
finally:
    tf.train.Checkpoint(mean=mean).save(tempfile.mkdtemp() + "/last")
