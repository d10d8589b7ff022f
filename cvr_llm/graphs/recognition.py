"""The recognition graph (GPT4Vis): zero-shot classification of images, videos and point clouds."""

from langgraph.graph import END, START

from cvr_llm.agent.recognition import nodes
from cvr_llm.agent.recognition.state import OutputState, State
from cvr_llm.classification.schemas import ClassificationInput, normalize_path_inputs
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.graphs.builder import GraphBuilder


def _create_builder(after_ranking: str) -> GraphBuilder:
    """Wire the nodes that rank the files, followed by an edge to `after_ranking`."""
    builder = GraphBuilder(
        State,
        ClassificationSettings,
        input_schema=ClassificationInput,
        output_schema=OutputState,
        normalize_input=normalize_path_inputs,
    )
    builder.add_node("find_files", nodes.find_files)
    builder.add_node("describe_labels", nodes.describe_labels)
    builder.add_node("embed", nodes.embed_files)
    builder.add_node("score", nodes.score_files)
    builder.add_node("look", nodes.query_viewer)

    builder.add_edge(START, "find_files")
    builder.add_conditional_edges("find_files", nodes.route_after_find_files)
    builder.add_edge("describe_labels", "embed")
    builder.add_edge("embed", "score")
    builder.add_conditional_edges(
        "score", nodes.route_after_score, {"look": "look", "report": after_ranking}
    )
    builder.add_edge("look", after_ranking)
    return builder


builder = _create_builder(after_ranking="report")
builder.add_node("report", nodes.report_results)
builder.add_edge("report", END)
graph = builder.compile(name="recognition")

# Without "report", which holds every row in memory. The CLI streams rows from the final state.
ranking_graph = _create_builder(after_ranking=END).compile(name="recognition")
