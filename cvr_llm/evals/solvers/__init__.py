"""Solvers: each runs one of the graphs on the samples of a dataset."""
