"""The `recall` tool: retrieval of solved questions from an exemplar pool.

Artifact: `exemplars` holds the serialized `Exemplar` records, most similar first.
"""

from langchain_core.runnables import RunnableConfig

from cvr_llm.errors import InputError
from cvr_llm.questions import Question
from cvr_llm.retrieval.pools.pool import ExemplarPool
from cvr_llm.retrieval.pools.records import Exemplar
from cvr_llm.tools.context import ToolContext, ToolResult, agent_tool


@agent_tool
def recall(description: str, config: RunnableConfig, pool: str = "") -> ToolResult:
    """Recall solved questions like this one, with their answers, from a pool of exemplars.

    Args:
        description: What the picture shows, and what is asked about it.
        pool: The pool's name. Not needed where pictures are numbered.
    """
    if search_exemplars := ToolContext.from_config(config).search_exemplars:
        return search_exemplars(description)
    exemplar_pool = ExemplarPool(pool)
    if len(exemplar_pool) == 0:
        raise InputError(f'The pool "{pool}" does not exist or is empty.')
    query = Question(question=description, descriptions=[description])
    return format_exemplars(exemplar_pool.search_exemplars(query, None, retrieval="text"))


def format_exemplars(results: list[tuple[Exemplar, float | None]]) -> ToolResult:
    """Return the tool result for the (exemplar, score) pairs of a pool search."""
    lines = []
    for exemplar, score in results:
        line = " ".join(f"{exemplar.question} -> {exemplar.answer}".split())
        lines.append(f"{line} ({score:.2f})" if score else line)
    records = [exemplar.model_dump(by_alias=True) for exemplar, _ in results]
    content = "\n".join(lines) or "None: the pool has none that this item may see."
    return content, {"exemplars": records}
