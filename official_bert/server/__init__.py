"""HTTP over a loaded model. Nothing here imports TensorFlow: only a model that needs it does."""
