"""The messages that the LLM planner receives: instructions, inputs, and its earlier turns."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from cvr_llm.agent.reasoning.auto import instructions
from cvr_llm.agent.reasoning.auto.context import PlannerContext
from cvr_llm.agent.reasoning.auto.tool_calls import RULES_AUTHOR
from cvr_llm.agent.reasoning.prediction import format_question
from cvr_llm.agent.reasoning.state import ToolRound
from cvr_llm.citations import Citation, create_citation
from cvr_llm.documents.frames import (
    Frame,
    count_pages,
    get_duration,
    get_page_frame,
    get_video_frames,
)
from cvr_llm.storage.image_references import ImageReference, get_lazy_frames
from cvr_llm.tools.context import FRAME_COUNT
from cvr_llm.tools.read import LocatedPage, locate_pages, read_pages
from cvr_llm.tools.view_region import MAX_FRAME_SIDE, MAX_IMAGE_SIDE, build_frame_blocks

# The budgets of the first message, which its inputs share. Every input gets at least one image.
_PREVIEW_FRAMES = 16
_PREVIEW_PAGES = 8
_PREVIEW_CHARACTERS = 24_000
_MAX_LARGE_IMAGES = 8


class Preview(NamedTuple):
    """The part of one input that the first message shows."""

    blocks: list[dict[str, Any]]
    sources: list[Citation]  # each image and each line of text in `blocks`


def build_messages(context: PlannerContext, rounds: Sequence[ToolRound]) -> list[BaseMessage]:
    """Return the conversation so far. The planner's own messages are replayed unchanged."""
    messages: list[BaseMessage] = [SystemMessage(instructions.build_system_prompt(context))]
    for user_text, assistant_text in context.history:
        messages += [HumanMessage(user_text), AIMessage(assistant_text)]

    texts = []
    turns: list[BaseMessage] = []
    for tool_round in rounds:
        if tool_round["request"].name == RULES_AUTHOR:  # Providers reject turns that we invent.
            texts += [instructions.EXEMPLARS + result.text for result in tool_round["results"]]
        else:
            turns += [tool_round["request"], *tool_round["results"]]
        if feedback := tool_round.get("feedback"):
            turns.append(HumanMessage(feedback))
    question = context.question
    texts.append(question.question if question.is_open else format_question(question))

    if blocks := [block for preview in get_previews(context) for block in preview.blocks]:
        messages.append(HumanMessage([*blocks, *({"type": "text", "text": t} for t in texts)]))
    else:
        messages.append(HumanMessage("\n\n".join(texts)))
    return messages + turns


def get_previews(context: PlannerContext) -> list[Preview]:
    """Return a preview of each input, or none for a planner that may not receive pixels."""
    if not context.settings.reasoner_has_vision:
        return []
    return [
        _build_preview(number, reference["hash"], reference["source"], len(context.references))
        for number, reference in enumerate(context.references, 1)
    ]


@lru_cache(maxsize=32)  # Every step of a run sends the same previews.
def _build_preview(number: int, content_hash: str, source: str, input_count: int) -> Preview:
    reference = ImageReference(hash=content_hash, source=source)
    page_count = count_pages(reference)
    frame_budget = max(1, _PREVIEW_FRAMES // input_count)
    max_side = MAX_IMAGE_SIDE if input_count <= _MAX_LARGE_IMAGES else MAX_FRAME_SIDE
    notices = []
    if page_count:
        shown_count = min(page_count, max(1, _PREVIEW_PAGES // input_count))
        frames = [get_page_frame(reference, page) for page in range(1, shown_count + 1)]
        if shown_count < page_count:
            notices.append(f"(Pages {shown_count + 1}-{page_count} are not shown.)")
    elif duration := get_duration(reference):
        frames, max_side = get_video_frames(reference, 0, duration, frame_budget), MAX_FRAME_SIDE
        notices.append("(The frames between these are not shown.)")
    else:  # A still image, an animation or the views of a 3D shape.
        images = get_lazy_frames(reference, min(FRAME_COUNT, frame_budget), 1)
        frames = list(map(Frame, images))
        if len(frames) > 1:
            notices.append("(These are evenly spaced frames or views of one input.)")

    blocks = [block for frame in frames for block in build_frame_blocks(number, frame, max_side)]
    sources = [create_citation(number, page=frame.page, time=frame.time) for frame in frames]
    # OCR of a scan takes seconds a page, and the planner can read its pixels.
    pages = locate_pages(number, reference)[: len(frames)] if page_count else []
    if typed_pages := list(takewhile(_has_text_layer, pages)):
        text, artifact = read_pages(typed_pages, None, _PREVIEW_CHARACTERS // input_count)
        notices.insert(0, f"The text of image {number}:\n{text}")
        sources += artifact["sources"]
    return Preview(blocks + [{"type": "text", "text": notice} for notice in notices], sources)


def _has_text_layer(located_page: LocatedPage) -> bool:
    load_text_layer = located_page.page.load_text_layer
    return bool(load_text_layer and load_text_layer().words)
