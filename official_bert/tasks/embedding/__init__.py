"""Sentence vectors and hidden states, from an encoder with no head."""
