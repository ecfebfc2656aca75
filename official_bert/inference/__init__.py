"""Text in, answers out: what `official_bert.load` returns, one file a task."""
