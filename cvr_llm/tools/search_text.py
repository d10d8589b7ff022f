"""The `search_text` tool: BM25 search over the pages of a document.

Artifact: `sources` holds a citation for each returned line.
"""

import numpy as np
from langchain_core.runnables import RunnableConfig

from cvr_llm.citations import Citation, format_citation
from cvr_llm.retrieval.text_matching import score_text_matches
from cvr_llm.tools.context import ToolContext, ToolResult, agent_tool
from cvr_llm.tools.read import cite_lines, locate_pages

_MAX_PAGES = 8
_CONTEXT_LINES = 2  # on each side of a page's best line


@agent_tool
def search_text(image: str, query: str, config: RunnableConfig) -> ToolResult:
    """Find the pages of a document that contain some words, with a snippet of each, best first.

    Args:
        image: The picture's number where pictures are numbered, or "all". Otherwise its path.
        query: Keywords as the document would print them. Only whole words match.
    """
    pages = [
        cite_lines(located_page)
        for number, reference in ToolContext.from_config(config).get_inputs(image)
        for located_page in locate_pages(number, reference)
    ]
    scores = score_text_matches(query, map(_join_lines, pages))
    ranked = [index for index in np.argsort(-scores, kind="stable") if scores[index] > 0]
    snippets = [_select_snippet(pages[index], query) for index in ranked[:_MAX_PAGES]]
    sections = [f"{len(ranked)} of {len(pages)} pages match."]
    if len(ranked) > _MAX_PAGES:
        sections[0] += f" All but the best {_MAX_PAGES} are omitted: add keywords to find others."
    for snippet in snippets:
        location = format_citation(snippet[0] | {"box": None, "text": None})
        sections.append(f"[{location}]\n{_join_lines(snippet)}")
    return "\n".join(sections), {"sources": [line for snippet in snippets for line in snippet]}


def _select_snippet(lines: list[Citation], query: str) -> list[Citation]:
    best = int(score_text_matches(query, (line["text"] or "" for line in lines)).argmax())
    return lines[max(0, best - _CONTEXT_LINES) : best + _CONTEXT_LINES + 1]


def _join_lines(lines: list[Citation]) -> str:
    return "\n".join(line["text"] or "" for line in lines)
