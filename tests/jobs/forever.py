"""Runs collectives until it is killed, or for as many steps as it is told."""

import itertools
import sys

import tensorflow as tf


@tf.function
def step(first_key):
    value = tf.ones(4)
    for number in range(10):
        value = tf.raw_ops.CollectiveReduceV2(
            input=value, group_size=1, group_key=1, instance_key=first_key + number,
            ordering_token=[], merge_op="Add", final_op="Id",
        )  # fmt: skip
    return value


for count in range(int(sys.argv[1])) if sys.argv[1:] else itertools.count():
    result = step(tf.constant(10 * count))
print("RESULT", result.numpy())
