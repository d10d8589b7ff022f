"""Builds exemplars from answered items, and retrieves them for a new question."""

import json
from collections.abc import Mapping
from typing import Any

from cvr_llm.agent.reasoning.prediction import format_choice
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.arrays import FloatArray
from cvr_llm.errors import InputError
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.exemplar_encoders import ExemplarEncoder
from cvr_llm.questions import Question
from cvr_llm.retrieval.pools.pool import ExemplarPool
from cvr_llm.retrieval.pools.records import Exemplar
from cvr_llm.storage.image_references import create_reference, get_lazy_image
from cvr_llm.storage.items import Item
from cvr_llm.tools.context import ToolResult
from cvr_llm.tools.recall import format_exemplars


def build_graph_input(item: Item) -> dict[str, Any]:
    """Return the reasoning graph's input for `item`, without its ground truth, ID or tags."""
    return item.model_dump(include=set(Question.model_fields))


def validate_gold_answer(item: Item) -> None:
    """Raise `InputError` if `item` has no ground truth."""
    if not (item.answer or item.references):
        raise InputError(f'Item "{item.id}" has no "answer" or "references" to use as gold.')


def build_exemplar(
    item: Item, output: Mapping[str, Any], encoder: ExemplarEncoder, gold: bool
) -> tuple[Exemplar, FloatArray]:
    """Return the exemplar for `item`, and its embedding.

    Args:
        item: The question.
        output: The reasoning graph's output for `item`.
        encoder: The pool's encoder.
        gold: Whether to store the item's ground truth instead of the graph's answer.
    """
    references = [create_reference(image) for image in item.images]
    image_hashes = [reference["hash"] for reference in references]
    if not image_hashes:  # An item exported from a pool has its hashes in a tag.
        image_hashes = json.loads(item.tags.get("pictures", "[]"))
    choice, answer = output["choice"], output["answer"]
    if gold:
        choice = sorted(item.answer or [])
        answer = format_choice(item, choice) or item.references[0]
    exemplar = Exemplar(
        id=item.id,
        question=item.question.strip(),
        options=item.options,
        pick=item.pick,
        descriptions=output["descriptions"],
        pictures=image_hashes or item.descriptions,
        answer=answer,
        choice=choice,
        gold=gold,
    )
    images = [get_lazy_image(reference) for reference in references]
    return exemplar, encoder.encode(exemplar.task_text, images, exemplar.descriptions)


def search_pool(
    settings: ReasoningSettings, question: Question, images: list[LazyImage]
) -> ToolResult:
    """Return the exemplars of `settings.pool` nearest to `question`, as the `recall` tool does."""
    if not settings.pool:
        return "None: no pool was named.", {}
    pool = ExemplarPool(settings.pool)
    if len(pool) == 0:
        return "None: the pool is empty or not yet made.", {}
    encoder = settings.with_pool_encoder(pool).get_exemplar_encoder()
    pool.check_encoder(encoder)
    results = pool.search_exemplars(
        question,
        encoder.encode(question.task_text, images, question.descriptions),
        k=settings.k,
        alpha=settings.alpha,
        retrieval=settings.retrieval,
        seed=settings.seed,
    )
    return format_exemplars(results)
