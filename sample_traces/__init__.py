"""Recordings of the examples, made by scripts/record_samples.py."""
