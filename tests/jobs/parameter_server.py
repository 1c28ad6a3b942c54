"""A coordinator, a worker and a parameter server, which is killed after the first steps."""

import json
import os
import signal
import time
from pathlib import Path

config = json.loads(os.environ["TF_CONFIG"])
roles = ["chief", "worker", "ps"]
role = roles[config["task"]["index"]]
cluster = {name: [address] for name, address in zip(roles, config["cluster"]["worker"])}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": role, "index": 0}})
os.environ["GRPC_FAIL_FAST"] = "use_caller"

import tensorflow as tf

if role != "chief":
    server = tf.distribute.Server(cluster, job_name=role, task_index=0)
    while role == "worker" or not Path("stepped").exists():
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGKILL)

resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
strategy = tf.distribute.ParameterServerStrategy(resolver)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    count = tf.Variable(0.0)
step = tf.function(lambda: count.assign_add(1.0))
while True:
    if coordinator.schedule(step).fetch() == 3:
        Path("stepped").touch()
