"""Correct: Keras 3 layers, optimizer and metric in a custom loop.
Workers must end with identical weights and a tool must report no divergence."""

import keras
import numpy as np
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
x = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
data = tf.data.Dataset.from_tensor_slices((x, x.sum(1, keepdims=True))).batch(8)
with strategy.scope():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    opt = keras.optimizers.SGD(0.05)
    opt.build(model.trainable_variables)
    seen = keras.metrics.Sum()


def replica_step(xb, yb):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((model(xb, training=True) - yb) ** 2) / 8
    opt.apply_gradients(
        zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    )
    seen.update_state(tf.ones_like(yb))
    return loss


@tf.function
def step(batch):
    return strategy.reduce("SUM", strategy.run(replica_step, args=batch), axis=None)


for _epoch in range(2):
    for batch in strategy.experimental_distribute_dataset(data):
        loss = step(batch)
print("RESULT", float(loss), "seen", float(seen.result()), model.get_weights()[0].ravel())
