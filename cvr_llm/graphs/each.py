"""The `each` graph: run the reasoning graph with the same questions or fields on every file."""

from typing import Any

from langgraph.graph import END, START
from langgraph.runtime import Runtime

from cvr_llm.agent.each import nodes
from cvr_llm.agent.each.state import EachInput, EachOutput, EachSettings, EachState, normalize_input
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.graphs import reasoning
from cvr_llm.graphs.builder import GraphBuilder

# By default it would inherit the caller's checkpointer, and save every step of every question.
_reasoning_graph = reasoning.builder.compile(name="reasoning", checkpointer=False)


def _invoke_reasoning(inputs: dict[str, Any], settings: EachSettings) -> dict[str, Any]:
    """A module-level function, so that Ray pickles its name and not the graph."""
    return _reasoning_graph.invoke(inputs, context=settings)


def answer_files(state: EachState, runtime: Runtime[EachSettings]) -> StateUpdate:
    return nodes.answer_files(state, runtime, _invoke_reasoning)


builder = GraphBuilder(
    EachState,
    EachSettings,
    input_schema=EachInput,
    output_schema=EachOutput,
    normalize_input=normalize_input,
)

builder.add_node("find_files", nodes.find_files)
builder.add_node("ask_each", answer_files)

builder.add_edge(START, "find_files")
builder.add_edge("find_files", "ask_each")
builder.add_edge("ask_each", END)

graph = builder.compile(name="each")
