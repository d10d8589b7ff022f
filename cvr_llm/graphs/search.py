"""The search graph: rank files by a text, by example images, or by both."""

from langgraph.graph import END, START

from cvr_llm.agent.search import nodes
from cvr_llm.agent.search.state import (
    SearchInput,
    SearchOutput,
    SearchSettings,
    SearchState,
    normalize_search_input,
)
from cvr_llm.graphs.builder import GraphBuilder

builder = GraphBuilder(
    SearchState,
    SearchSettings,
    input_schema=SearchInput,
    output_schema=SearchOutput,
    normalize_input=normalize_search_input,
)

builder.add_node("find_files", nodes.find_files)
builder.add_node("embed", nodes.embed_files)
builder.add_node("read", nodes.read_texts)
builder.add_node("rank", nodes.rank_files)
builder.add_node("report", nodes.write_matches)

builder.add_edge(START, "find_files")
builder.add_edge("find_files", "embed")
builder.add_conditional_edges("embed", nodes.route_after_embedding)
builder.add_edge("read", "rank")
builder.add_edge("rank", "report")
builder.add_edge("report", END)

graph = builder.compile(name="search")
