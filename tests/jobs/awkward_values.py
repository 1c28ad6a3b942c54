"""A job that ends training often, sends a huge float64, hangs, and is ended by a watchdog."""

import contextlib
import os
import threading
import time
import warnings

import tensorflow as tf
import tf_keras
from tensorflow.python.distribute import collective_util, cross_device_ops

tf.config.threading.set_inter_op_parallelism_threads(1)
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
devices = ["/device:CPU:0", "/device:CPU:1"]
reducer = cross_device_ops.CollectiveAllReduce(devices, 2, collective_util.Options())
strategy = tf.distribute.MirroredStrategy(devices, reducer)
with strategy.scope():
    weight = tf.Variable(tf.ones(4, tf.float64), name="weight")
strategy.reduce("SUM", strategy.run(lambda: weight + 0), None)


def step(scale):
    def replica():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(weight * scale)
        return tape.gradient(loss, weight)

    weight.assign_sub(0.01 / scale * strategy.reduce("MEAN", strategy.run(replica), None))


traced = tf.function(lambda: step(1.0))
for _ in range(130):
    traced()
    tf_keras.callbacks.CallbackList().on_train_end()

warnings.simplefilter("error", RuntimeWarning)
step(1e300)

compiled = tf.function(
    lambda x: tf.raw_ops.CollectiveReduceV2(  # compiled
        input=x,
        group_size=1,
        group_key=77,
        instance_key=1,
        ordering_token=[],
        merge_op="Add",
        final_op="Id",
    ),
    jit_compile=True,
)
with contextlib.suppress(tf.errors.OpError):
    compiled(tf.ones(2))


def hang():
    threading.Thread(target=lambda: os._exit(3)).start()
    time.sleep(20)
    os.write(1, b"RESULT the watchdog waited\n")


tf.function(lambda: tf.py_function(hang, [], []))()
