"""Coreference: the mentions in a document, grouped by what they refer to."""
