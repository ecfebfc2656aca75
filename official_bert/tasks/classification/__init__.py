"""A class, several labels or a score for a text or a pair."""
