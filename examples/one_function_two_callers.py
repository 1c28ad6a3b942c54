"""The workers call one tf.function in two orders, inside another. Both exit 0, with the
training and the validation loss mixed up."""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
validates_first = strategy.cluster_resolver.task_id == 1


@tf.function
def average(value):
    return strategy.reduce("MEAN", strategy.run(lambda: value), axis=None)


def training_loss():
    return average(tf.constant(1.0))


def validation_loss():
    return average(tf.constant(9.0))


@tf.function
def step():
    parts = [training_loss, validation_loss]
    return {part.__name__: part() for part in (parts[::-1] if validates_first else parts)}


for _ in range(3):
    print(step())
