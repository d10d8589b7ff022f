"""The nodes and edges of the five graphs: reasoning, recognition, search, each and judge."""
