"""Masked language modelling, and the objectives of BERT's successors."""
