"""The life cycle of a run, the one training loop, prediction, and the hardware they run on."""
