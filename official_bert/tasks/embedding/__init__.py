"""Sentence vectors: making them, and training an encoder to make better ones."""
