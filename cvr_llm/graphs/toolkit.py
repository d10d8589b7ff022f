"""LangChain tools for a user's own agent: the reasoning agent's tools, and the graphs as tools.

They open any path that the agent passes. CVR_CAPTIONER, CVR_VIEWER and CVR_CLIP select the models.
Each function's name and docstring are part of the model's prompt.
"""

from typing import Any

from langchain_core.tools import tool

from cvr_llm.errors import MediaError
from cvr_llm.graphs import each, reasoning, recognition, search
from cvr_llm.retrieval.search import Match
from cvr_llm.tools import registry
from cvr_llm.tools.context import convert_to_tool_errors


@tool(parse_docstring=True)
def classify_media(path: str, labels: list[str]) -> dict[str, float | None]:
    """Give the five best labels for an image, a video or a 3D shape, with their probabilities.

    Args:
        path: The file.
        labels: The words to choose from.
    """
    top_labels = _classify_file(path, labels)[0]["top"]
    return {entry["label"]: entry["confidence"] for entry in top_labels}


@tool(parse_docstring=True)
def tag_media(path: str, labels: list[str]) -> dict[str, float]:
    """Give each label's own probability of applying to a file. Several may apply, or none.

    Args:
        path: An image, a video or a 3D shape.
        labels: The things, scenes or qualities to look for.
    """
    return dict(_classify_file(path, labels, tags=True)[0]["scores"])


@tool(parse_docstring=True)
def video_moments(path: str, labels: list[str], allow_none: bool = False) -> list[dict[str, Any]]:
    """Find when each label applies in a video: segments with their start and end, in seconds.

    Args:
        path: The video.
        labels: The activities or scenes to choose from.
        allow_none: Whether a segment may be "none of these".
    """
    rows = _classify_file(path, labels, moments=True, allow_none=allow_none)
    return [{name: row[name] for name in ("start", "end", "label", "confidence")} for row in rows]


@tool(parse_docstring=True)
def ask_media(
    path: str | list[str], question: str, options: list[str] | None = None
) -> dict[str, Any]:
    """Answer a question about images, a PDF or a video, with a confidence and citations.

    Args:
        path: The file, or several that the question is about together.
        question: What to find out.
        options: Answers to choose from, if any.
    """
    paths = [path] if isinstance(path, str) else path
    graph_input = {"images": paths, "question": question, "options": options}
    with convert_to_tool_errors():
        output = reasoning.graph.invoke(graph_input, context={})
    names = ("answer", "confidence", "calibrated", "explanation", "citations")
    return {name: output[name] for name in names}


@tool(parse_docstring=True)
def extract_media(path: str, fields: list[str] | dict[str, Any]) -> list[dict[str, Any]]:
    """Extract typed fields from documents: a row for each file, with confidences and citations.

    Args:
        path: A file or a directory.
        fields: Each "NAME[:TYPE[:DESCRIPTION]]", where TYPE is string, number, integer, date or
            boolean. Or the JSON Schema of an object.
    """
    with convert_to_tool_errors():
        output = each.graph.invoke({"paths": [path], "response_format": fields}, context={})
    return list(output["answers"])


@tool(parse_docstring=True)
def ask_each(path: str, question: str, options: list[str] | None = None) -> list[dict[str, Any]]:
    """Ask one question about every image, PDF and video in a directory: a row for each file.

    Args:
        path: The directory.
        question: What to find out about each file.
        options: Answers to choose from, if any.
    """
    graph_input = {"paths": [path], "questions": [question], "options": options}
    with convert_to_tool_errors():
        return list(each.graph.invoke(graph_input, context={})["answers"])


@tool(parse_docstring=True)
def find_media(
    path: str, text: str = "", like: str | None = None, top: int = 5, read_text: bool = False
) -> list[Match]:
    """Find the images and videos that fit best, best first. A score under 0.5 is a poor fit.

    Args:
        path: The directory to search.
        text: What to find, in any language.
        like: The path of an example image, in place of the text or with it.
        top: How many matches to give.
        read_text: Also search the words written inside images. Slow the first time.
    """
    with convert_to_tool_errors():
        graph_input = {"paths": [path], "text": text, "like": like, "top": top}
        return list(search.graph.invoke(graph_input, context={"read_text": read_text})["matches"])


def _classify_file(path: str, labels: list[str], **settings: Any) -> Any:
    with convert_to_tool_errors():
        output = recognition.graph.invoke({"paths": [path], "labels": labels}, context=settings)
        if error := output["predictions"][0]["error"]:
            raise MediaError(error)
        if output["summary"]["files"] > 1:
            raise MediaError(f"{path} is a directory: expected one file.")
        return output["predictions"]


TOOLS = [
    *registry.TOOLS,
    classify_media,
    tag_media,
    video_moments,
    ask_each,
    find_media,
    ask_media,
    extract_media,
]
for exported_tool in TOOLS:
    exported_tool.handle_tool_error = True
