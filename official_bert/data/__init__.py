"""Files to examples, and examples to records and batches."""
