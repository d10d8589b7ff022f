"""A person's corrections: importing them, and applying them to a run."""
