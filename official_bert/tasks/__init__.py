"""A head and its loss, one file each."""
