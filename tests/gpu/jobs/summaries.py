"""Trains on two GPUs, in a graph and eagerly. Prints what ten steps make the devices do."""

import json
import time

import tensorflow as tf
from counters import counted

from tracediff.recorder.backports import zip_equal

strategy = tf.distribute.MirroredStrategy()
NCCL = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=1, implementation="NCCL")
with strategy.scope():
    weights = [tf.Variable(tf.ones((64, 64)), name=f"layer_{n}") for n in range(4)]
with tf.device("GPU:1"):
    rows = [tf.ones((2, 64)) / 64, tf.ones((2, 64)) / 32]
data = strategy.experimental_distribute_values_from_function(
    lambda c: rows[c.replica_id_in_sync_group]
)


def gradients(x):
    with tf.GradientTape() as tape:
        loss = tf.add_n([tf.reduce_sum(x @ weight) for weight in weights])
    return tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, weights), NCCL)


def step():
    for weight, gradient in zip_equal(weights, strategy.run(gradients, (data,))):
        for part, own in zip_equal(weight.values, gradient.values):
            with tf.device(part.device):
                part.assign_sub(own)


def ten(work):
    for _ in range(10):
        work()
    time.sleep(1)  # for the copies that are made in the background


graph = tf.function(step)
for name, work in {"graph": graph, "eager": step}.items():
    ten(work)
    print("RESULT", json.dumps({name: counted(lambda work=work: ten(work))}))
weights[2].values[1].assign_add(tf.ones((64, 64)))  # one device
graph()
