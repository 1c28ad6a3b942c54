"""A loop inside the graph turns as often as the local data asks for."""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()


@tf.function
def epoch(batches):
    total = 0.0
    for batch in batches:
        total += strategy.reduce("SUM", strategy.run(lambda: batch), axis=None)
    return strategy.reduce("MEAN", strategy.run(lambda: total), axis=None)


for _ in range(2):
    epoch(tf.ones([5, 3][strategy.cluster_resolver.task_id]))
