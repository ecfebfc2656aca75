"""A summary made of a text's best sentences (BERTSUM)."""
