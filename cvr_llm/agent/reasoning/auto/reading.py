"""Rules for the text in images and documents: when to read it, and how a model receives it."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.auto.context import Plan, PlannerContext
from cvr_llm.agent.reasoning.auto.evidence import find_quote
from cvr_llm.agent.reasoning.auto.tool_calls import get_scores
from cvr_llm.citations import Citation
from cvr_llm.documents.text_detection import may_contain_text
from cvr_llm.documents.words import UNREADABLE
from cvr_llm.retrieval.text_matching import select_passages
from cvr_llm.tools.context import ALL_IMAGES, FRAME_COUNT

type ImageType = Literal["photograph", "document", "figure"]  # A figure is a chart or a screen.
type LookArgs = dict[str, Any]

NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?")
_MAX_CONTEXT_CHARACTERS = 6000
_MAX_UNREADABLE_FRACTION = 0.3  # of the lines; with more, a text question is not answered
_MIN_CLASSIFIED_LINES = 3  # An image with fewer is treated as a photograph.
_MAX_HIGH_DETAIL_IMAGES = 2  # Each takes up to ten tiles.
_IMAGE_TYPE_BY_CAPTION: dict[str, ImageType] = {
    "a photo of a street": "photograph",
    "a photo of people": "photograph",
    "a photo of objects in a room": "photograph",
    "a photo of a product": "photograph",
    "a receipt": "document",
    "an invoice": "document",
    "a filled-in form": "document",
    "a page of a text document": "document",
    "a bar chart": "figure",
    "a line graph": "figure",
    "a pie chart": "figure",
    "a labelled diagram": "figure",
    "a screenshot of a user interface": "figure",
}


@dataclass(frozen=True)
class ImageText:
    """The text of a question's images.

    Attributes:
        lines: In reading order, under page headings if there are several pages.
        sources: A citation for each line of text.
        image_type: What the images are, if they have enough text for that to matter.
    """

    lines: list[str] = field(default_factory=list)
    sources: list[Citation] = field(default_factory=list)
    image_type: ImageType = "photograph"

    @property
    def unreadable_count(self) -> int:
        return sum(UNREADABLE in line for line in self.lines)

    def cite_quote(self, quote: str) -> list[Citation]:
        """Return the first line that contains `quote` or else the last number in it, if any."""
        for part in [quote, *NUMBER.findall(quote)[-1:]]:
            if citation := find_quote(part, self.sources):
                return [citation]
        return []


def read_text(context: PlannerContext) -> Plan[ImageText]:
    """Return the text of the images, if they have any that the question may need."""
    if not _should_read(context):
        return ImageText()
    (result,) = yield [context.build_call("read")]
    if result.status != "success":
        return ImageText()
    lines, sources = result.artifact["lines"], result.artifact["sources"]
    if any(source["page"] for source in sources):
        return ImageText(lines, sources, "document")
    if len(sources) < _MIN_CLASSIFIED_LINES or not context.viewer.spec.supports_logprobs:
        return ImageText(lines, sources)
    captions = list(_IMAGE_TYPE_BY_CAPTION)
    (result,) = yield [context.build_call("match", phrases=captions)]
    return ImageText(lines, sources, _IMAGE_TYPE_BY_CAPTION[captions[get_scores(result).argmax()]])


def build_look_args(context: PlannerContext, text: ImageText, question: str) -> LookArgs:
    """Return the arguments of a `look` call that asks `question` after the relevant `text`.

    A document or a figure keeps its rows, and a local viewer receives it in tiles.
    """
    legible_lines = [line for line in text.lines if line != UNREADABLE]
    passages = select_passages(legible_lines, context.question.question, _MAX_CONTEXT_CHARACTERS)
    if len(passages) < len(legible_lines):
        passages.insert(0, prompts.EXCERPT.format(count=len(passages), total=len(legible_lines)))
    if text.image_type != "photograph":
        question = prompts.QUESTION_WITH_ROWS.format(text="\n".join(passages), question=question)
    elif passages:
        question = prompts.QUESTION_WITH_TEXT.format(text=" / ".join(passages), question=question)
    if not context.viewer.spec.supports_logprobs:
        return {"question": "\n".join([*context.page_notices, question])}
    image_count = len(context.tool_context.get_images(ALL_IMAGES))
    if text.image_type != "photograph" and image_count <= _MAX_HIGH_DETAIL_IMAGES:
        return {"question": question, "high_detail": True}
    return {"question": question}


def is_required_text_unreadable(context: PlannerContext, text: ImageText) -> bool:
    """Return whether the question is about the text, and too many of its lines are unreadable."""
    max_count = _MAX_UNREADABLE_FRACTION * len(text.lines)
    return context.question_type == "text" and text.unreadable_count > max_count


def should_answer_from_text(context: PlannerContext, text: ImageText) -> bool:
    """Return whether the answer is extracted from `text`, instead of written by the viewer."""
    if text.image_type != "document":
        return False
    if context.pdf_page_count > FRAME_COUNT:  # The viewer would miss pages.
        return context.question_type in ("text", "plain", "count")
    return context.question_type == "text"


def _should_read(context: PlannerContext) -> bool:
    """Without a router, any question may need text that `may_contain_text` would miss."""
    if context.requires_text or context.question_type is None:
        return True
    if context.is_overview:
        return False
    if context.pdf_page_count:
        return True
    return any(map(may_contain_text, context.tool_context.get_images(ALL_IMAGES)))
