"""Typed fields: candidate spans, a ranker that selects one, and parsers that give its value."""
