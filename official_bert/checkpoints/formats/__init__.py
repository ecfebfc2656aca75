"""Weights as other tools store them: the 2018 release, Hugging Face, PyTorch and TF Hub."""
