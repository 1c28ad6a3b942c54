"""A seeded job, which scripts/record_comparisons.py changes in one way at a time."""

import argparse
import time

import numpy as np
import tensorflow as tf
import tf_keras as keras

parser = argparse.ArgumentParser()
parser.add_argument("--output")
parser.add_argument("--rate", type=float, default=0.05)
flags = parser.parse_args()

options = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=0)
strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
STEPS, BATCH = 24, 12


def dense(units, seed):
    return keras.layers.Dense(units, "tanh", kernel_initializer=keras.initializers.HeNormal(seed))


def read_batch(step):
    time.sleep(0.02)
    rows = np.random.default_rng(step).normal(size=(BATCH, 6)).astype("float32")
    return rows[strategy.cluster_resolver.task_id :: strategy.num_replicas_in_sync]


with strategy.scope():
    hidden = keras.Sequential([keras.Input([6]), dense(8, seed=1)])
    head = keras.Sequential([keras.Input([8]), dense(1, seed=2)])
    optimizer = keras.optimizers.SGD(flags.rate, momentum=0.9)


def replica_step(rows):
    with tf.GradientTape() as tape:
        features = hidden(rows)
        loss = tf.reduce_sum((head(features) - rows[:, :1]) ** 2) / BATCH
    weights = hidden.trainable_variables + head.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
    return loss


@tf.function
def train_step(rows):
    return strategy.reduce("SUM", strategy.run(replica_step, (rows,)), None)


for step in range(STEPS):
    train_step(read_batch(step))
