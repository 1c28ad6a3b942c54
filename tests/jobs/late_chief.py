"""The chief works alone for longer than timeout_seconds."""

import os
import time

import tensorflow as tf

options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=5)
strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
step = tf.function(lambda: strategy.reduce("SUM", strategy.run(lambda: tf.ones(2)), axis=None))
step()
while strategy.cluster_resolver.task_id == 0 and not os.path.exists("gave_up"):
    time.sleep(1)  # late
step()
