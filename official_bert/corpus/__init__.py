"""Raw text to pretraining records (start at `pipeline`) and to vocabularies.

A text passes through reading, sentences, store, pairing, shuffle, rows, masking and tfrecord.
"""
