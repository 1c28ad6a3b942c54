"""Worker 0 has two local devices and worker 1 has one, so they compute different group sizes.
Logical CPUs stand in for GPUs, which needs one private method patched."""

import json
import os

import tensorflow as tf
from tensorflow.python.distribute import collective_all_reduce_strategy as impl

rank = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
count = [2, 1][rank]
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * count
)
impl.CollectiveAllReduceExtended._initialize_local_devices = lambda self, resolver, worker: (
    tuple(f"{worker}/device:CPU:{i}" for i in range(count)),
    "CPU",
)
strategy = tf.distribute.MultiWorkerMirroredStrategy()
print("replicas in sync", strategy.num_replicas_in_sync)


@tf.function
def step():
    return strategy.reduce("SUM", strategy.run(lambda: tf.constant(1.0)), axis=None)


print("done", float(step()))
