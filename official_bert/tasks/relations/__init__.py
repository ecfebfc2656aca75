"""Typed, directed relations between two spans of a text."""
