"""Selects the pages of a long document that a vision model receives."""

import re

import numpy as np

from cvr_llm.documents.pages import extract_words, list_pages
from cvr_llm.retrieval.text_matching import score_text_matches
from cvr_llm.storage.image_references import ImageReference

_PAGE_NUMBER = re.compile(r"\b(?:page|slide) (\d{1,6})\b", re.IGNORECASE)
_MIN_SCORE = 0.1  # A lower score means that only common words match.
_MIN_RELATIVE_SCORE = 0.5  # of the best page's score


def select_pages(reference: ImageReference, query: str, max_count: int) -> list[int]:
    """Return the sorted one-based numbers of at most `max_count` pages of a document.

    These are all pages if they fit; else those that `query` names, as in "page 9"; else its best
    matches by BM25; else evenly spaced pages. An empty `query` reads no text.
    """
    pages = list_pages(reference)
    if query and len(pages) > max_count:
        named = dict.fromkeys(map(int, _PAGE_NUMBER.findall(query)))
        if numbers := [number for number in named if 1 <= number <= len(pages)]:
            return sorted(numbers[:max_count])
        texts = (" ".join(word["text"] for word in extract_words(page)) for page in pages)
        scores = score_text_matches(query, texts)
        min_score = max(_MIN_SCORE, _MIN_RELATIVE_SCORE * scores.max())
        best_indices = np.argsort(-scores, kind="stable")[:max_count].tolist()
        if numbers := [index + 1 for index in best_indices if scores[index] >= min_score]:
            return sorted(numbers)
    return sorted({round(number) for number in np.linspace(1, len(pages), max_count).tolist()})


def describe_omitted_pages(input_number: int, page_numbers: list[int], page_count: int) -> str:
    """Return a sentence that states which pages were selected, or "" if none was omitted."""
    if len(page_numbers) >= page_count:
        return ""
    selection = f"page{'s' * (len(page_numbers) > 1)} {', '.join(map(str, page_numbers))}"
    return (
        f"Of the {page_count} pages of input {input_number}, the viewer received only {selection}:"
        " the rest were omitted."
    )
