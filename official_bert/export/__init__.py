"""Writes a model in the forms that other tools load."""
