"""Texts with classes, label sets or scores, from the user's own tables."""
