"""What follows from comparing the ranks. Facts, never sentences."""
