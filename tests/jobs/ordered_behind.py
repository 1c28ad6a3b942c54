"""The first collective waits for a member that never comes, and the second is ordered behind it."""

import tensorflow as tf


@tf.function
def step():
    for key, size in ((1, 2), (2, 1)):
        tf.raw_ops.CollectiveReduceV2(
            input=tf.ones(2), group_size=size, group_key=key, instance_key=key,
            ordering_token=[token.handle], merge_op="Add", final_op="Id",
        )  # fmt: skip


token = tf.Variable(0.0)
step()
