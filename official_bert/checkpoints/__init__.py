"""Stored models: the model folder, its metadata, and the file formats of weights."""
