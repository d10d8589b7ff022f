"""The evaluation harness. `runner.py` runs a `Task`: a dataset, a solver and a scorer."""
