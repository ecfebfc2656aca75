"""The task contract, the one training loop, prediction, and the hardware they run on."""
