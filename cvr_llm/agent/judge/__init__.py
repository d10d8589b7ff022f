"""The judge graph: Chain-of-Comparison of two image descriptions by an LLM."""
