"""The state, settings, prompts and nodes of the reasoning graph."""
