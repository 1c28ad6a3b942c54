"""One worker runs an older config that averages where the other one sums.
Key, dtype, shape and call stack all agree."""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank = strategy.cluster_resolver.task_id
how = ["SUM", "MEAN"][rank]
for _ in range(2):
    total = strategy.reduce(how, strategy.run(lambda: tf.fill([4], 3.0)), axis=None)
print("done", total.numpy())
