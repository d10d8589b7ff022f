"""Few-shot learning from examples and corrections, and active learning for the review."""
