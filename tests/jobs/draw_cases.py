"""Random numbers with and without seeds."""

import random

import keras
import tensorflow as tf


def before_the_strategy():
    tf.data.Dataset.range(9).shuffle(9)


def in_a_loop():
    for _ in range(300):
        tf.random.uniform([])


@tf.function
def in_a_graph():
    return tf.nn.dropout(tf.ones(4), 0.5)


def with_its_own_seed():
    tf.random.normal([], seed=1)
    keras.layers.Dropout(0.5, seed=1)


def in_keras():
    random.seed(5)
    dropout = keras.layers.Dropout(0.5)
    if keras.__version__.startswith("2"):  # leaves the seed to TensorFlow, when it is called
        tf.function(dropout)(tf.ones(4), training=True)
    else:
        print("RESULT", dropout.seed_generator.state.numpy()[0])


def with_a_global_seed():
    tf.random.set_seed(1)
    tf.random.normal([])


before_the_strategy()
tf.distribute.MirroredStrategy()
for case in (in_a_loop, in_a_graph, with_its_own_seed, in_keras, with_a_global_seed):
    case()
