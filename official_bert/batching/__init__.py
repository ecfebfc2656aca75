"""From token ids to batches: examples and their order, windows, packing and layouts."""
