"""Reads a Hub encoder that `export_model.py` wrote. Its graph is never loaded, let alone run."""

NAMED_WEIGHTS = "weights_by_2018_name"
