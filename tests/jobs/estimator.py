"""train_and_evaluate with a chief, a worker and an evaluator. With an argument, one is too wide."""

import json
import os
import sys

config = json.loads(os.environ["TF_CONFIG"])
addresses, index = config["cluster"]["worker"], config["task"]["index"]
role = ("chief", "worker", "evaluator")[index]
cluster = {"chief": addresses[:1], "worker": addresses[1:2], "evaluator": addresses[2:]}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": role, "index": 0}})

import tensorflow as tf

v1 = tf.compat.v1
v1.disable_eager_execution()
width = 3 + (role == "worker" and len(sys.argv) > 1)


def model(features, labels, mode):
    weight = v1.get_variable("weight", [width], initializer=v1.ones_initializer())  # weight
    table = v1.get_variable("table", [5, 2], initializer=v1.ones_initializer())
    loss = tf.reduce_sum(weight**2) * tf.reduce_mean(features) + tf.reduce_sum(
        tf.gather(table, [index])
    )
    if mode != tf.estimator.ModeKeys.TRAIN:
        return tf.estimator.EstimatorSpec(mode, {"loss": loss}, loss)
    train = v1.train.GradientDescentOptimizer(0.01).minimize(loss, v1.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train)


def data():
    return tf.data.Dataset.from_tensors(([1.0, 2.0], 0.0)).repeat().batch(2)


strategy = tf.distribute.experimental.MultiWorkerMirroredStrategy()
settings = tf.estimator.RunConfig("model", tf_random_seed=1, train_distribute=strategy)
estimator = tf.estimator.Estimator(model, config=settings)
evaluation = tf.estimator.EvalSpec(data, steps=1, start_delay_secs=0, throttle_secs=1)
tf.estimator.train_and_evaluate(estimator, tf.estimator.TrainSpec(data, max_steps=5), evaluation)
if role == "chief":
    print(
        "RESULT",
        [estimator.get_variable_value(name).tobytes().hex() for name in ("weight", "table")],
    )
    estimator.export_saved_model(
        "export",
        lambda: tf.estimator.export.TensorServingInputReceiver(
            *[v1.placeholder(tf.float32, [None, 2])] * 2
        ),
    )
