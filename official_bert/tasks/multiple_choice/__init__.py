"""The best of a question's choices."""
