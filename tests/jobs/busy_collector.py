"""Eager all-reduces on TensorFlow's thread pool, while every allocation may run a finalizer."""

import gc
import sys
import threading

import tensorflow as tf

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
kept, locked = [], []


def replica():
    return tf.distribute.get_replica_context().all_reduce("SUM", tf.ones(2))


def finalize(phase, info):
    threading.local()  # freeing one takes the lock that sys._current_frames holds
    # A thread pool's finalizer joins its threads, which need the lock that enumerate holds.
    locked.append(sys._getframe(1).f_code is threading.enumerate.__code__)  # noqa: TID251
    kept.extend(Exception() for _ in range(9))  # so that the next allocation collects again


strategy.run(replica)
gc.callbacks.append(finalize)
gc.set_threshold(1, 10**9, 10**9)
total = strategy.experimental_local_results(strategy.run(replica))[0]
gc.callbacks.clear()
print("RESULT", total.numpy().tolist(), gc.isenabled(), any(locked))
gc.disable()
strategy.run(replica)
print("RESULT", gc.isenabled())
