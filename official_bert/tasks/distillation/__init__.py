"""A student that learns from a frozen teacher, with the losses of a recipe in `settings.py`."""
