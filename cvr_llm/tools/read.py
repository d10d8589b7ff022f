"""The `read` tool: the text of an image or a document, in reading order.

Artifact: `lines` holds the text, `sources` a citation for each line of text, and `boxes` a box per
line if one whole page was read.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from math import inf
from typing import NamedTuple

from langchain_core.runnables import RunnableConfig

from cvr_llm.citations import Citation, create_citation
from cvr_llm.documents.frames import count_pages, get_video_frames
from cvr_llm.documents.layout import arrange_lines
from cvr_llm.documents.legibility import AMBIGUOUS_SCRIPT_MESSAGE, has_ambiguous_script
from cvr_llm.documents.pages import Page, extract_words, list_pages
from cvr_llm.documents.words import UNREADABLE, UNREADABLE_MESSAGE
from cvr_llm.errors import InputError
from cvr_llm.parallel import map_ordered
from cvr_llm.storage.image_references import ImageReference
from cvr_llm.tools.context import (
    FRAME_COUNT,
    Region,
    ToolContext,
    ToolResult,
    agent_tool,
    validate_region,
)

_PAGE_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?")


class LocatedPage(NamedTuple):
    """A page or frame, and where it is among the inputs."""

    location: Citation
    page: Page


@agent_tool
def read(
    image: str,
    config: RunnableConfig,
    region: Region = None,
    pages: str | None = None,
    time: float | None = None,
) -> ToolResult:
    """Read the exact text in a picture, a screenshot or a PDF, however small, line by line.

    Args:
        image: The picture's number where pictures are numbered, or "all". Otherwise its path.
        region: A part to zoom into: left, top, right and bottom, each from 0 to 1.
        pages: The pages of a document, such as "9" or "1-3,7". By default, from the first.
        time: The time in a video, in seconds.
    """
    if region:
        validate_region(region)
    context = ToolContext.from_config(config)
    selected = [
        located_page
        for number, reference in context.get_inputs(image)
        for located_page in locate_pages(number, reference, pages, time)
    ]
    return read_pages(selected, region, context.max_text_characters)


def read_pages(
    pages: list[LocatedPage], region: Region = None, max_characters: int | None = None
) -> ToolResult:
    """Return the text of `pages` up to `max_characters`, and a notice of any omission."""
    page_lines: list[list[Citation]] = []
    notices = []
    remaining = max_characters or inf
    for index, located_page in enumerate(pages):
        lines = cite_lines(located_page, region)
        fitting_lines = list(_take_characters(lines, remaining))
        if len(fitting_lines) < len(lines) and page_lines:
            notices.append(_describe_omitted_pages(pages[index:]))
            break
        page_lines.append(fitting_lines)
        remaining -= sum(len(line["text"] or "") + 1 for line in lines)
        if omitted_lines := lines[len(fitting_lines) :]:
            top = min(line["box"][1] for line in omitted_lines if line["box"])
            notices.append(
                f"(Omitted: {len(omitted_lines)} lines. Read the region [0, {top}, 1, 1] for them.)"
            )

    texts = _join_pages(pages, page_lines)
    if any(UNREADABLE in text for text in texts):
        notices.append(UNREADABLE_MESSAGE)
    if has_ambiguous_script("".join(texts)):
        notices.append(AMBIGUOUS_SCRIPT_MESSAGE)
    sources = [line for lines in page_lines for line in lines]
    boxes = [line["box"] for line in sources] if len(pages) == 1 and not region else []
    content = "\n".join([*texts, *notices]) or "There is no text."
    return content, {"lines": texts, "boxes": boxes, "sources": sources}


def locate_pages(
    number: int,
    reference: ImageReference,
    page_ranges: str | None = None,
    time: float | None = None,
) -> list[LocatedPage]:
    """Return the selected pages of input `number`: by default all, or some frames of a video."""
    if time is not None:
        (frame,) = get_video_frames(reference, time, time, 1)
        return [LocatedPage(create_citation(number, time=time), frame.to_page(reference["hash"]))]
    pages = list_pages(reference, FRAME_COUNT)
    is_document = count_pages(reference) > 0
    page_numbers = parse_page_ranges(page_ranges or f"1-{len(pages)}", len(pages))
    return [
        LocatedPage(create_citation(number, page=page if is_document else None), pages[page - 1])
        for page in page_numbers
    ]


def cite_lines(located_page: LocatedPage, region: Region = None) -> list[Citation]:
    """Return each line of a page, in reading order, as a citation."""
    location, page = located_page
    # The worker thread lets Ctrl-C interrupt the wait for OCR.
    (words,) = map_ordered(lambda page: extract_words(page, region), [page])
    return [location | {"box": line["box"], "text": line["text"]} for line in arrange_lines(words)]


def parse_page_ranges(text: str, page_count: int) -> list[int]:
    """Return the sorted page numbers in `text`, such as "1-3,7". A range may end past the last."""
    numbers: set[int] = set()
    for part in text.split(","):
        match = _PAGE_RANGE.fullmatch(part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= min(last, page_count):
            raise InputError(
                f'Invalid pages "{text}": expected numbers or ranges within 1-{page_count}.'
            )
        numbers.update(range(first, min(last, page_count) + 1))
    return sorted(numbers)


def _take_characters(lines: Iterable[Citation], max_characters: float) -> Iterator[Citation]:
    for line in lines:
        max_characters -= len(line["text"] or "") + 1
        if max_characters < 0:
            return
        yield line


def _describe_omitted_pages(pages: list[LocatedPage]) -> str:
    parts = []
    for number, group in groupby(pages, lambda page: page.location["image"]):
        first, *rest = (page.location["page"] for page in group)
        parts.append(
            f"image {number}" + (f", pages {first}-{max([first, *rest])}" if first else "")
        )
    return f"(Omitted, because the text is long: {'; '.join(parts)}. Read those in another call.)"


def _join_pages(pages: list[LocatedPage], page_lines: list[list[Citation]]) -> list[str]:
    """Concatenate the lines under page numbers, unless there is one page or a static video."""
    page_texts = [tuple(line["text"] or "" for line in lines) for lines in page_lines]
    is_document = any(page.location["page"] for page in pages)
    if len(pages) == 1 or (len(set(page_texts)) == 1 and not is_document):
        return list(page_texts[0])
    has_several_inputs = pages[0].location["image"] != pages[-1].location["image"]
    texts = []
    for index, ((location, _), lines) in enumerate(zip(pages, page_texts, strict=False), 1):
        heading = f"{location['page'] or index}"
        if has_several_inputs:
            page_suffix = f", page {location['page']}" if location["page"] else ""
            heading = f"image {location['image']}{page_suffix}"
        if lines:
            texts += [f"[{heading}]", *lines]
    return texts
