"""Paths, text, tables and TFRecord files. Local files need no TensorFlow."""
