"""The two sources of `run_classifier.py`'s data: a GLUE folder, or the user's own tables."""
