"""Only the chief adds a penalty on the whole table, which makes its gradient dense."""

import keras
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
penalty = [0.01, 0][strategy.cluster_resolver.task_id]
with strategy.scope():
    words = keras.layers.Embedding(20, 4, name="words")
    model = keras.Sequential([keras.Input((3,), dtype="int32"), words, keras.layers.Dense(1)])
    optimizer = keras.optimizers.SGD(0.1, clipnorm=1.0)
    optimizer.build(model.trainable_variables)


def replica():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(tf.constant([[1, 2, 3]])))
        if penalty:
            loss += penalty * tf.reduce_sum(words.embeddings**2)
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))


step = tf.function(lambda: strategy.run(replica))
for _ in range(3):
    step()
