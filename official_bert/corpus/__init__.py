"""Raw text to pretraining records (start at `pipeline`) and to vocabularies."""
