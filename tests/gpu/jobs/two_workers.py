"""Training over NCCL on two GPUs a worker. With `diverge`, only the chief reads the loss."""

import sys

import tensorflow as tf

from tracediff.recorder.backports import zip_equal

options = tf.distribute.experimental.CommunicationOptions(
    implementation=tf.distribute.experimental.CommunicationImplementation.NCCL
)
strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
is_chief = strategy.cluster_resolver.task_id == 0
with strategy.scope():
    first_replica = tf.VariableAggregation.ONLY_FIRST_REPLICA
    kernel = tf.Variable(tf.ones(4), name="kernel", aggregation=first_replica)
    bias = tf.Variable(tf.zeros(2), name="bias", aggregation=first_replica)


def replica():
    replicas = tf.distribute.get_replica_context()
    x = tf.cast(replicas.replica_id_in_sync_group + 1, tf.float32)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(kernel * x) + tf.reduce_sum(bias)
    gradients = replicas.all_reduce("SUM", tape.gradient(loss, [kernel, bias]))
    replicas.merge_call(update, (gradients,))
    return loss


def update(strategy, gradients):
    for variable, gradient in zip_equal((kernel, bias), gradients):
        strategy.extended.update(variable, lambda v, g: v.assign_sub(g), (gradient,))


step = tf.function(lambda: strategy.run(replica))
for number in range(4):
    loss = step()
    if sys.argv[1] == "diverge" and number == 2 and is_chief:
        print(strategy.reduce("MEAN", loss, axis=None))
print("RESULT", strategy.num_replicas_in_sync, kernel.numpy().tolist(), bias.numpy().tolist())
