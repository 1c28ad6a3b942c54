"""What is known of TensorFlow and Keras: their messages, their frames and the usual fixes."""
