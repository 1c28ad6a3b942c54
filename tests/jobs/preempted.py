"""Worker 1 gets SIGTERM in step 3, unless a checkpoint is there to resume from.

PreemptionCheckpointHandler asks a cloud's metadata address, so run this only with no network.
"""

import os
import signal
import socket
import time

assert [name for _, name in socket.if_nameindex() if name != "lo"] == [], "run under unshare -n"

import tensorflow as tf
from tensorflow.python.distribute.failure_handling import failure_handling_util

failure_handling_util.on_gcp = lambda: False

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    weights = tf.Variable(tf.ones(4), name="weights")
handler = tf.distribute.experimental.PreemptionCheckpointHandler(
    strategy.cluster_resolver, tf.train.Checkpoint(weights=weights), "checkpoints/job"
)
is_resumed = handler.total_run_calls > 0


@tf.function
def step():
    return strategy.reduce("SUM", strategy.run(lambda: tf.reduce_sum(weights)), None)


for number in range(3 if is_resumed else 600):
    handler.run(step)
    time.sleep(0.05)
    if number == 2 and strategy.cluster_resolver.task_id == 1 and not is_resumed:
        os.kill(os.getpid(), signal.SIGTERM)
