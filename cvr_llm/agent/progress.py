"""Progress events of long-running nodes, sent through LangGraph's "custom" stream mode."""

from typing import Any

from langgraph.config import get_stream_writer

from cvr_llm.progress import TaskProgressCallback


def report_progress(task: str, done: int, total: int) -> None:
    """From inside a node, emit that `done` of the `total` units of `task` are complete."""
    get_stream_writer()({"task": task, "done": done, "total": total})


def invoke_with_progress(
    graph: Any,
    graph_input: dict[str, Any],
    context: Any,
    progress: TaskProgressCallback,
) -> Any:
    """Run `graph`, call `progress` for each progress event, and return the last state.

    Args:
        graph: A compiled graph.
        graph_input: Its input.
        context: Its settings.
        progress: Receives the arguments of each `report_progress` call.
    """
    state: dict[str, Any] = {}
    for mode, event in graph.stream(graph_input, context=context, stream_mode=["custom", "values"]):
        if mode == "custom":
            progress(event["task"], event["done"], event["total"])
        else:
            state |= event
    return state
