"""Grammatical error correction, by tagging each word with an edit, as GECToR does."""
