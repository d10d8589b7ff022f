"""The state, settings, prompts and nodes of each graph. `cvr_llm.graphs` connects the nodes."""
