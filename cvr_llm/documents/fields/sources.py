"""Lists and reads the pages of a question's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvr_llm.documents.fields.candidates import Document, DocumentPage
from cvr_llm.documents.frames import count_pages
from cvr_llm.documents.pages import Page, extract_layer_text, extract_words, list_pages
from cvr_llm.parallel import map_ordered
from cvr_llm.retrieval.text_matching import score_text_matches
from cvr_llm.storage.image_references import ImageReference

_FRAME_COUNT = 4  # of a video, as in the `read` tool
_RELEVANT_PAGE_COUNT = 3


@dataclass(eq=False)
class SourcePage:
    """A page that is not read yet. `image` and `number` are as in `DocumentPage`."""

    page: Page
    image: int
    number: int | None

    @cached_property
    def layer_text(self) -> str:
        """The unverified text layer, which needs no rendering. Empty for a scan."""
        return extract_layer_text(self.page)

    def read(self) -> DocumentPage:
        """Extract the words, with OCR where necessary."""
        scan = None if self.layer_text else self.page
        return DocumentPage(extract_words(self.page), self.image, self.number, scan)


def list_source_pages(references: Sequence[ImageReference]) -> list[SourcePage]:
    """Return every page of every input, in order."""
    pages = []
    for image, reference in enumerate(references, 1):
        has_pages = count_pages(reference) > 0
        for number, page in enumerate(list_pages(reference, _FRAME_COUNT), 1):
            pages.append(SourcePage(page, image, number if has_pages else None))
    return pages


def read_document(pages: Sequence[SourcePage]) -> Document:
    """Return `pages` as one document."""
    return Document(map_ordered(SourcePage.read, pages, concurrency=1))


def select_relevant_pages(pages: Sequence[SourcePage], query: str) -> list[SourcePage]:
    """Return the first page, the last page, and the pages that match `query` best by BM25."""
    if len(pages) <= _RELEVANT_PAGE_COUNT + 2:
        return list(pages)
    texts = (
        page.layer_text or " ".join(word["text"] for word in page.read().words) for page in pages
    )
    best = np.argsort(-score_text_matches(query, texts), kind="stable")[:_RELEVANT_PAGE_COUNT]
    return [pages[index] for index in sorted({0, len(pages) - 1, *best.tolist()})]
