"""`make bench`: our speed beside that of other libraries. docs/performance.md has the method."""
