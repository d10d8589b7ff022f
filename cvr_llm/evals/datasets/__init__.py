"""Dataset types, and the loaders that build a `Task` from a benchmark's or a user's files."""
