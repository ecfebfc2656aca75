"""Raw text to pretraining records and vocabularies. Needs no TensorFlow.

`pipeline` joins the stages: reading, sentences, store, pairing, shuffle, rows, masking, tfrecord.
"""
