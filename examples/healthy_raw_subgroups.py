"""Correct: raw collective ops with keys of the user's own, reused at every step. Two pairs of the
three workers have groups to themselves."""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank = strategy.cluster_resolver.task_id


def reduce(value, size, group, key, how="Add"):
    with tf.device(strategy.extended.worker_devices[0]):
        return tf.raw_ops.CollectiveReduceV2(
            input=value,
            group_size=size,
            group_key=group,
            instance_key=key,
            ordering_token=[],
            merge_op=how,
            final_op="Id",
        )


@tf.function
def step(value):
    return reduce(value, 3, 10, 1) + reduce(value, 3, 10, 2, "Max")


total = 0.0
for i in range(3):
    total += step(tf.constant(float(rank + i)))
    if rank < 2:
        total += reduce(total, 2, 11, 3)
    if rank > 0:
        total += reduce(total, 2, 12, 4)
print("RESULT", float(total))
