"""The judge graph: decide which of two image descriptions is more useful for a task."""

from langgraph.graph import END, START

from cvr_llm.agent.judge import nodes
from cvr_llm.agent.judge.state import JudgeInput, JudgeOutput, JudgeSettings, State
from cvr_llm.graphs.builder import GraphBuilder

builder = GraphBuilder(State, JudgeSettings, input_schema=JudgeInput, output_schema=JudgeOutput)
builder.add_sequence([nodes.compare_directly, nodes.compare_in_steps])
builder.add_node("conclude", nodes.count_votes)
builder.add_edge(START, "compare_directly")
builder.add_edge("compare_in_steps", "conclude")
builder.add_edge("conclude", END)

graph = builder.compile(name="judge")
