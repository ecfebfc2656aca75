"""File formats of weights, tables of their names, and the model folder."""
