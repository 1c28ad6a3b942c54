"""One worker is tuned to send its gradients in small packs, and the other is not."""

import json
import os

import tensorflow as tf

rank = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
options = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=[0, 16][rank])
strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)


def replica():
    return tf.distribute.get_replica_context().all_reduce("SUM", [tf.ones(8), tf.ones(9)], options)


print(tf.function(lambda: strategy.run(replica))())
