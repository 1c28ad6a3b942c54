"""Correct: eager steps, a dataset read until it ends, a variable made inside tf.function, an error
that every worker catches, and child processes that inherit the job's variables."""

import multiprocessing
import subprocess
import sys

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
state = {}


@tf.function
def count():
    if not state:
        with strategy.scope():
            state["steps"] = tf.Variable(
                tf.zeros(()), name="steps", aggregation=tf.VariableAggregation.MEAN
            )
    strategy.run(lambda: state["steps"].assign_add(1.0))


def replica(batch):
    return tf.distribute.get_replica_context().all_reduce("SUM", {"sum": tf.reduce_sum(batch)})


child = multiprocessing.get_context("fork").Process(target=print, args=("loading",))
child.start()
child.join()
if strategy.cluster_resolver.task_id == 1:
    subprocess.run([sys.executable, "-c", "raise OSError('no cache')"], capture_output=True)

total = 0.0
data = tf.data.Dataset.range(10, output_type=tf.float32).batch(4)
for _ in range(2):
    batches = iter(strategy.experimental_distribute_dataset(data))
    try:
        while True:
            total += strategy.run(replica, args=(batches.get_next(),))["sum"]
            count()
    except tf.errors.OutOfRangeError:
        total += strategy.reduce("MEAN", strategy.run(lambda: tf.constant(1.0)), axis=None)
print("RESULT", float(total), state["steps"].numpy())
sys.exit(0)
