"""Search over the index, and pools of exemplars."""
