"""The `each` graph: answer the same questions, or extract the same fields, for every file."""
