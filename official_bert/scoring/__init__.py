"""Decoding and metrics. Needs no TensorFlow."""
