"""The `auto` method: a tool-calling loop, driven by an LLM planner or by a rule planner."""
