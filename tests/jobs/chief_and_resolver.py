"""A cluster with a chief, given by a resolver and not by TF_CONFIG. The worker holds the GIL."""

import ctypes
import json
import os

import tensorflow as tf

config = json.loads(os.environ.pop("TF_CONFIG"))
addresses, index = config["cluster"]["worker"], config["task"]["index"]
spec = tf.train.ClusterSpec({"worker": addresses[:1], "chief": addresses[1:]})
resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
    spec, task_type=("worker", "chief")[index], task_id=0, rpc_layer="grpc"
)
strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
for step in range(3):
    if step == 2 and resolver.task_type == "worker":
        ctypes.PyDLL(None).sleep(600)
    strategy.reduce("SUM", strategy.run(lambda: tf.ones(2)), axis=None)
