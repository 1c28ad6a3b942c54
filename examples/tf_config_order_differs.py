"""The start-up code lists each worker's own address first, so every worker believes it is
task 0 of a differently ordered cluster and nobody is task 1."""

import json
import os

import tensorflow as tf

config = json.loads(os.environ["TF_CONFIG"])
workers, me = config["cluster"]["worker"], config["task"]["index"]
config = {
    "cluster": {"worker": workers[me:] + workers[:me]},
    "task": {"type": "worker", "index": 0},
}
os.environ["TF_CONFIG"] = json.dumps(config)
print("creating strategy")
strategy = tf.distribute.MultiWorkerMirroredStrategy()
print("strategy ready")
print("done", float(strategy.reduce("SUM", strategy.run(lambda: tf.constant(1.0)), None)))
