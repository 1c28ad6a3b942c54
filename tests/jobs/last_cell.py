"""Records as a notebook does, diagnoses itself, and goes on training."""

import time

import tensorflow as tf

import tracediff.recorder
from tracediff.analyzer import load

tracediff.recorder.start("traces")
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    weight = tf.Variable(1.0, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)


def replica():
    draw = tf.random.uniform([], seed=7)
    weight.assign_add(tf.distribute.get_replica_context().all_reduce("SUM", draw))
    return draw


step = tf.function(lambda: strategy.run(replica))
draws = [float(step()) for _ in range(3)]
time.sleep(strategy.cluster_resolver.task_id)  # one rank gets to its last cell first
tracediff.recorder.stop()
print("RESULT", load("traces").diagnose().verdict)
draws += [float(step()) for _ in range(3)]
alone = tf.function(lambda: tf.random.uniform([], seed=7))
print("RESULT", "the draws go on" if draws == [float(alone()) for _ in draws] else draws)
