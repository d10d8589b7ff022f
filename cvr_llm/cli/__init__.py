"""The `cvr` command: parse arguments, run a graph or an evaluation, and print the result."""
