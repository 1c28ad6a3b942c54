"""Two healthy workers whose state differs in every way that it may. Prints what they compute."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from _keras2 import keras

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank = strategy.cluster_resolver.task_id
folder = Path(sys.argv[1]) / str(rank)
keras.utils.set_random_seed(0)
data = np.random.default_rng(rank)
with strategy.scope():
    weight = tf.Variable(tf.ones((4, 2)), name="weight")
    local = tf.Variable(tf.ones((4, 2)), name="local_sgd")
    mask = tf.Variable([0.0, -np.inf], trainable=False, name="mask")
    seen, share = tf.Variable(0.0, name="rows_seen"), tf.Variable(1.0, name="share")
    unused = tf.Variable(tf.zeros(3), name="for_the_chiefs_evaluation")
    noise = tf.random.Generator.from_seed(1)
share.assign(1.0 + rank)


def mean_of(variable):
    return strategy.reduce("MEAN", strategy.run(lambda: variable + 0), None)


# Only the chief restores, and then shares by hand.
if rank == 0:
    path = tf.train.Checkpoint(w=tf.Variable(tf.fill((4, 2), 3.0))).write(str(folder / "old"))
    tf.train.Checkpoint(w=weight).read(path)
    unused.assign([1.0, 2.0, 3.0])
weight.assign(strategy.reduce("SUM", strategy.run(lambda: weight * float(rank == 0)), None))


@tf.function
def step(x):
    def replica():
        context = tf.distribute.get_replica_context()
        with tf.GradientTape() as tape:
            scores = tf.nn.softmax((x + noise.normal(x.shape)) @ weight + mask)
            loss = share * tf.reduce_mean(scores * (x @ weight) ** 2 + (x @ local) ** 2)
        shared, own = tape.gradient(loss, [weight, local])
        context.all_reduce("SUM", tf.constant(1.0))  # a barrier
        context.all_reduce("SUM", mask + 0)
        return context.all_reduce("MEAN", shared), own

    shared, own = strategy.run(replica)
    weight.assign_sub(0.01 * shared)
    local.assign_sub(0.01 * own)
    seen.assign_add(tf.cast(tf.shape(x)[0], tf.float32))


for done in range(1, 11):
    step(tf.constant(data.normal(size=(8 + rank, 4)), tf.float32))
    if done % 4 == 0:
        local.assign(mean_of(local))
    if done == 5:  # checkpoints that hold each worker's own count
        checkpoint = tf.train.Checkpoint(weight=weight, seen=seen)
        checkpoint.read(checkpoint.write(str(folder / "own")))

# A hand-made optimizer with a slot, whose gradient comes from no tape.
with strategy.scope():
    carried = tf.Variable(tf.ones((4, 2)), name="carried")
    velocity = tf.Variable(tf.zeros((4, 2)), trainable=False, name="velocity")


@tf.function
def apply(gradient):
    velocity.assign_add(strategy.reduce("MEAN", strategy.run(lambda: gradient + 0), None))
    carried.assign_sub(0.01 * velocity)


apply(tf.constant(data.normal(size=(4, 2)), tf.float32))


# Statistics that a forward pass keeps outside any step, and that an evaluation only reads.
def keep_statistics(name, compiled):
    with strategy.scope():
        mean = tf.Variable(tf.zeros(4), trainable=False, name=name)

    def forward(x):
        with tf.GradientTape() as tape:
            mean.assign(tf.reduce_mean(x, 0))
            loss = tf.reduce_sum((x - mean) @ weight)
        return tape.gradient(loss, weight)

    rows = tf.constant(data.normal(size=(8, 4)), tf.float32)
    compiled(lambda: strategy.run(forward, (rows,)))()
    tf.function(lambda: mean_of(mean))()
    return mean


statistics = keep_statistics("eager", lambda f: f), keep_statistics("accumulating", tf.function)
apply(tf.constant(data.normal(size=(4, 2)), tf.float32))

keras.mixed_precision.set_global_policy("mixed_float16")
with strategy.scope():
    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Embedding(50, 4, input_length=3),
            layers.BatchNormalization(),
            layers.Dropout(0.2),
            layers.Flatten(),
            layers.Dense(1, dtype="float32"),
        ]
    )
    model.compile(
        keras.mixed_precision.LossScaleOptimizer(keras.optimizers.Adam(), initial_scale=2**21),
        "mse",
    )
rows = data.integers(50, size=(64, 3)), data.random((64, 1), "float32")
shard = tf.data.Dataset.from_tensor_slices(rows).batch(4)
model.fit(
    strategy.distribute_datasets_from_function(lambda _: shard), steps_per_epoch=12, verbose=0
)

print(
    "RESULT",
    [float(np.abs(w.numpy()).sum()).hex() for w in (weight, local, *model.trainable_weights)],
)
print("RESULT", tf.function(lambda: 1).get_concrete_function().name)
if rank == 0:
    weight.assign(tf.zeros((4, 2)))  # for an export
