"""Two workers with a fault of each kind, one after another, each in a variable of its own."""

import keras
import numpy as np
import tensorflow as tf
from _keras2 import keras as tf_keras

strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank = strategy.cluster_resolver.task_id
data = np.random.default_rng(rank)


def mirrored(name, shape=(4, 2), **options):
    with strategy.scope():
        return tf.Variable(tf.ones(shape), name=name, **options)


def batch():
    return tf.constant(data.normal(size=(8, 4)), tf.float32)


def sgd(weights, rate=0.01, reduce=True, frozen=1.0, look_up=None):
    def replica(x):
        with tf.GradientTape() as tape:
            read = [tf.gather(w, look_up) if look_up is not None else w for w in weights]
            loss = sum(tf.reduce_mean(tf.square((x * frozen) @ w[:4, :2])) for w in read)
        gradients = tape.gradient(loss, weights)
        context = tf.distribute.get_replica_context()
        return context.all_reduce("SUM", gradients) if reduce else gradients

    def step(x):
        for weight, gradient in zip(weights, strategy.run(replica, (x,))):
            if isinstance(gradient, tf.IndexedSlices):
                weight.values[0].scatter_sub(
                    tf.IndexedSlices(rate * gradient.values, gradient.indices)
                )
            else:
                weight.assign_sub(rate * gradient)

    return step


def train(step, steps=3, between=lambda done: None):
    for done in range(1, steps + 1):
        step(batch())  # step
        between(done)


# Steps 1 to 3
loaded = mirrored("loaded_on_chief")
if rank == 0:
    loaded.assign(np.full((4, 2), 0.5, "float32"))  # chief only
train(tf.function(sgd([loaded])))

# Steps 4 to 6
own_file = mirrored("own_file")
own_file.assign(np.full((4, 2), 2.0 + rank, "float32"))  # own file
train(tf.function(sgd([own_file])))

# Steps 7 to 9
outside = tf.Variable(tf.ones((4, 2)) + rank, name="outside_scope")  # outside
train(tf.function(sgd([outside])))

# Steps 10 to 12
train(tf.function(sgd([alone := mirrored("never_reduced")], reduce=False)))

# Steps 13 to 15, eagerly
train(sgd([eager := mirrored("eager_rate")], rate=0.01 * (1 + rank)))

# Steps 16 to 18
backbone, head = mirrored("frozen", (4,), trainable=False), mirrored("healthy_head")
if rank == 1:
    backbone.assign([1.0, 2.0, 1.0, 1.0])  # frozen
train(tf.function(sgd([head], frozen=backbone)))

# Steps 19 to 21: one element of four million, after step 20, and by no op that is watched
table = mirrored("table", (500_000, 8))


def flip(done):
    if done == 2 and rank == 1:
        wrong = {"indices": [400_000], "updates": [[0.0] * 7 + [100.0]]}
        tf.raw_ops.ResourceScatterAdd(resource=table.values[0].handle, **wrong)


train(tf.function(sgd([table], look_up=[0, 1, 2, 3])), between=flip)

# Steps 22 to 27, in two graph loops
looped = mirrored("looped")
looped_step = sgd([looped], rate=0.01 * (1 + rank))


@tf.function
def loop(x):
    for _ in tf.range(3):
        looped_step(x)


train(loop, 2)

# Steps 28 to 30: the norm stays as it is
with strategy.scope():
    layer = keras.layers.Dense(2, name="keras3", kernel_initializer=keras.initializers.HeNormal(1))
    layer(tf.zeros((1, 4)))
    adam = keras.optimizers.Adam()
    adam.build(layer.trainable_variables)
if rank == 1:
    layer.kernel.assign(layer.kernel.numpy()[::-1])  # permuted


def keras3_step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(layer(x)))
    weights = layer.trainable_variables
    adam.apply_gradients(zip(tape.gradient(loss, weights), weights))


train(tf.function(lambda x: strategy.run(keras3_step, (x,))))

# Steps 31 to 38, two to a call. Rank 1 reads a NaN in step 36.
with strategy.scope():
    model = tf_keras.Sequential([tf_keras.layers.Dense(1, input_shape=(4,), name="fitted")])
    model.compile("sgd", "mse", steps_per_execution=2)
rows = data.random((8, 2, 4), "float32")
rows[5, 0, 0] = np.nan if rank else 0
shard = tf.data.Dataset.from_tensor_slices((rows, np.ones((8, 2, 1), "float32")))
model.fit(
    strategy.distribute_datasets_from_function(lambda _: shard), steps_per_epoch=8, verbose=0
)  # fit
