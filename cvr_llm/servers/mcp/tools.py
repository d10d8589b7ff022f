"""The MCP tools: each checks its paths, calls a graph or a toolkit tool, and bounds the result.

Their docstrings are model input. They import the graphs on first use, so the server starts at once.
"""

import logging
import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from mcp.server.mcpserver import Image
from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent
from pydantic import Field

from cvr_llm import config
from cvr_llm.errors import CvrError, InputError, MediaError
from cvr_llm.paths import expand_user
from cvr_llm.servers.mcp import schemas
from cvr_llm.servers.mcp.calls import (
    MAX_RESULT_CHARACTERS,
    create_result,
    paginate_rows,
    replace_surrogates,
    report_progress,
)
from cvr_llm.servers.mcp.schemas import FilePath, InputPath, Offset, Region, SearchPath, Time

if TYPE_CHECKING:
    from langchain_core.messages import ToolMessage

_MAX_EXTRACTED_FILES = 10  # in one call
_MAX_CITATIONS = 20
_PREVIEW_SIDE = 512
_COLUMNS_BY_MODE = {
    "single": ("path", "label", "confidence", "unsure"),
    "tags": ("path", "tags"),
    "moments": ("path", "start", "end", "label", "confidence"),
}
_logger = logging.getLogger(__name__)


def list_media(
    path: SearchPath = None, offset: Offset = 0
) -> Annotated[CallToolResult, schemas.FileList]:
    """List the images, PDFs, videos and 3D shapes under a directory, recursively."""
    files = _find_files(path)
    paths, next_offset = paginate_rows(files[offset:], offset, len(files))
    return create_result({"paths": paths, "file_count": len(files), "next_offset": next_offset})


def find_media(
    text: Annotated[str, Field(description="What the file shows, in any language.")] = "",
    path: SearchPath = None,
    like: Annotated[str | None, Field(description="The path of an example image.")] = None,
    read_text: Annotated[
        bool, Field(description="Also match printed words. At first, seconds a page.")
    ] = False,
    top: Annotated[int, Field(ge=1, le=50, description="The number of matches.")] = 10,
    previews: Annotated[
        int, Field(ge=0, le=8, description="How many of the best matches to return as images.")
    ] = 0,
) -> Annotated[CallToolResult, schemas.Matches]:
    """Search images, PDFs and videos by a description, an example image or both, best first.

    The first search indexes the files. If it is interrupted, the same call resumes it.
    """
    examples = _resolve_paths(like) if like else []
    graph_input = {"paths": _resolve_paths(path), "text": text, "like": examples, "top": top}
    output = _run_graph("search", graph_input, read_text=read_text)
    _log_failures(output["summary"])
    images = [block for match in output["matches"][:previews] for block in _render_preview(match)]
    values = {"matches": output["matches"], "file_count": output["summary"]["files"]}
    return create_result(values, images)


def classify_media(
    path: InputPath,
    labels: Annotated[list[str], Field(min_length=1, max_length=200, description="Any phrases.")],
    mode: Annotated[
        Literal["single", "tags", "moments"],
        Field(
            description="single: the best label of each file. tags: every label that applies."
            " moments: a label for each segment of a video."
        ),
    ] = "single",
    allow_none: Annotated[bool, Field(description='Allow the label "none of these".')] = False,
    offset: Offset = 0,
) -> Annotated[CallToolResult, schemas.Labels]:
    """Label images, PDFs, videos or 3D shapes with labels of your choice, and count each label."""
    output = _run_graph(
        "recognition",
        {"paths": _resolve_paths(path), "labels": labels},
        tags=mode == "tags",
        moments=mode == "moments",
        allow_none=allow_none and mode != "tags",  # A file can always have no tags.
    )
    summary, predictions = output["summary"], output["predictions"]
    _log_failures(summary)
    rows = [
        {
            name: row[name]
            for name in (("path", "error") if row["error"] else _COLUMNS_BY_MODE[mode])
        }
        for row in predictions[offset:]
    ]
    page, next_offset = paginate_rows(rows, offset, len(predictions))
    values = {"rows": page, "counts": summary["by_label"], "file_count": summary["files"]}
    return create_result(values | {"next_offset": next_offset})


def ask_media(
    paths: Annotated[list[FilePath], Field(min_length=1, description="Absolute paths of files.")],
    question: Annotated[str, Field(description="In English, for the default models.")],
    options: Annotated[list[str] | None, Field(description="Answers to choose from.")] = None,
) -> Annotated[CallToolResult, schemas.Answer]:
    """Have the server's own visual agent answer a question about images, a PDF or a video.

    Its default models are small. If you can see images, prefer `view_region` and `read`.
    """
    files = [_resolve_path(path) for path in paths]
    output = _run_graph("reasoning", {"images": files, "question": question, "options": options})
    values = {name: output[name] for name in ("confidence", "calibrated")}
    for name, limit in [
        ("answer", MAX_RESULT_CHARACTERS),
        ("explanation", MAX_RESULT_CHARACTERS),
        ("citations", _MAX_CITATIONS),
    ]:
        values[name] = output[name][:limit]
        if len(output[name]) > limit:
            _logger.warning("`%s` is cut at %d of %d.", name, limit, len(output[name]))
    return create_result(values)


def extract_media(
    path: InputPath,
    fields: Annotated[
        list[str] | dict[str, Any],
        Field(
            description='Each "NAME[:TYPE[:DESCRIPTION]]", where TYPE is string, number, integer,'
            ' date or boolean, as in ["total:number", "date:date"]. Or an object\'s JSON Schema.'
        ),
    ],
    offset: Offset = 0,
) -> Annotated[CallToolResult, schemas.Fields]:
    """Extract typed fields from receipts, forms and other documents, ten files a call.

    Each value has a confidence and a citation. An absent field is null.
    """
    files = _find_files(path)
    if not (batch := files[offset : offset + _MAX_EXTRACTED_FILES]):
        raise InputError(f"Invalid offset {offset}: there are {len(files)} files.")
    output = _run_graph("each", {"paths": batch, "response_format": fields})
    rows, next_offset = paginate_rows(output["answers"], offset, len(files))
    return create_result({"rows": rows, "file_count": len(files), "next_offset": next_offset})


def read(
    path: FilePath,
    pages: Annotated[str | None, Field(description='Such as "9" or "1-3,7".')] = None,
    region: Region = None,
    time: Time = None,
) -> Annotated[CallToolResult, schemas.Text]:
    """Return the exact text of an image, a scan, a PDF or a video frame, in reading order.

    Of a long document, the result names the pages that are left for another call.
    """
    message = _run_tool("read", path, pages=pages, region=region, time=time)
    return create_result({"text": message.content})


def search_text(
    path: FilePath,
    query: Annotated[str, Field(description="Keywords as printed. Only whole words match.")],
) -> Annotated[CallToolResult, schemas.Text]:
    """Find the pages of one document that contain some words, with a snippet of each."""
    return create_result({"text": _run_tool("search_text", path, query=query).content})


def view_region(
    path: FilePath,
    region: Region = None,
    page: Annotated[int | None, Field(ge=1, description="The page of a document.")] = None,
    time: Time = None,
    end_time: Annotated[
        float | None, Field(description="Return eight frames from `time` to this time.")
    ] = None,
) -> Annotated[CallToolResult, schemas.Views]:
    """Return an image, a page or a video frame for you to look at, or zoom into a region of it."""
    message = _run_tool("view_region", path, region=region, page=page, time=time, end_time=end_time)
    images = [
        ImageContent(data=block["base64"], mime_type=block["mime_type"])
        for block in message.content
        if isinstance(block, dict) and block["type"] == "image"
    ]
    return create_result({"locations": message.artifact["sources"]}, images)


TOOLS: list[Callable[..., Any]] = [
    list_media,
    find_media,
    classify_media,
    ask_media,
    extract_media,
    read,
    search_text,
    view_region,
]


def _resolve_path(path: str) -> str:
    """Return `path` with `~` expanded, if it is in an allowed directory once links are resolved.

    Server mode repeats this check wherever a file is opened. It also accepts uploads and paths
    relative to the working directory, which an MCP client neither needs nor knows.
    """
    expanded, directories = expand_user(path), config.get_allowed_directories()
    is_absolute = "\0" not in expanded and Path(expanded).is_absolute()
    if not (is_absolute and any(map(Path(os.path.realpath(expanded)).is_relative_to, directories))):
        raise InputError(
            f"This server may not read {path!r:.300}: expected an absolute path within"
            f" {', '.join(map(str, directories))}. Only the user can add one, with --allow."
        )
    return expanded


def _resolve_paths(path: str | None) -> list[str]:
    return [_resolve_path(path)] if path else list(map(str, config.get_allowed_directories()))


def _find_files(path: str | None) -> list[str]:
    from cvr_llm.indexing.file_index import find_input_files

    files = find_input_files(_resolve_paths(path))
    readable = list(filter(config.is_readable, files))
    if skipped_count := len(files) - len(readable):
        _logger.warning("Links to files outside --allow skipped: %d.", skipped_count)
    return readable


def _run_graph(name: str, graph_input: dict[str, Any], **settings: Any) -> Any:
    from cvr_llm.agent.progress import invoke_with_progress

    graph = import_module(f"cvr_llm.graphs.{name}").graph
    return invoke_with_progress(graph, graph_input, settings, report_progress)


def _run_tool(name: str, path: str, **arguments: Any) -> ToolMessage:
    """Run one of the agent's tools on `path`, and raise the error that it would return."""
    from cvr_llm.tools.context import ToolContext
    from cvr_llm.tools.registry import TOOLS

    tool = next(tool for tool in TOOLS if tool.name == name)
    call = {"type": "tool_call", "id": name, "args": {"image": _resolve_path(path), **arguments}}
    tool_config = ToolContext(max_text_characters=MAX_RESULT_CHARACTERS).add_to_config({})
    message: ToolMessage = tool.invoke(call, tool_config)
    if message.status == "error":
        raise CvrError(message.content)
    return message


def _log_failures(summary: dict[str, Any]) -> None:
    if summary["failed"]:
        errors = "; ".join(summary["first_errors"])
        _logger.warning("Files that failed: %d. The first: %s", summary["failed"], errors)


def _render_preview(match: schemas.Match) -> list[ContentBlock]:
    """Return the path of `match` and a JPEG: of a video's best segment, or a PDF's first page."""
    from cvr_llm.documents.frames import get_page_frame, get_video_frames
    from cvr_llm.media.lazy_image import encode_jpeg
    from cvr_llm.storage.image_references import create_reference

    try:
        reference = create_reference(match["path"])
        if match["start"] is None or match["end"] is None:
            frame = get_page_frame(reference, 1)
        else:
            (frame,) = get_video_frames(reference, match["start"], match["end"], 1)
        image = Image(data=encode_jpeg(frame.image.load().copy(), _PREVIEW_SIDE), format="jpeg")
    except (InputError, MediaError) as error:
        _logger.warning("No preview of %s: %s", match["path"], error)
        return []
    return [TextContent(text=replace_surrogates(match["path"])), image.to_image_content()]
