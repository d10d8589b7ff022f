"""Pools of solved questions, with hybrid vector and BM25 search."""
