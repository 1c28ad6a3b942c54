"""Keras 2: `keras` up to TensorFlow 2.15, and `tf_keras` from 2.16 on."""

import tensorflow as tf

if tuple(map(int, tf.__version__.split(".")[:2])) < (2, 16):
    import keras
else:
    import tf_keras as keras

__all__ = ["keras"]
