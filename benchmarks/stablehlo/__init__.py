"""Our XLA training step on a GPU that has JAX but no TensorFlow. See docs/performance.md."""
