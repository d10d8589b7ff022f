"""Fills an exemplar pool by running the reasoning graph, without exemplars, on each item."""

from collections.abc import Sequence
from functools import partial

from cvr_llm.agent.reasoning.exemplars import (
    build_exemplar,
    build_graph_input,
    validate_gold_answer,
)
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.arrays import FloatArray
from cvr_llm.errors import CvrError, InputError, MediaError, ModelError
from cvr_llm.graphs.reasoning import graph
from cvr_llm.indexing.cluster import map_distributed
from cvr_llm.progress import TaskProgressCallback
from cvr_llm.retrieval.pools.pool import ExemplarPool
from cvr_llm.retrieval.pools.records import Exemplar
from cvr_llm.storage.items import Item


def fill_pool(
    pool: ExemplarPool,
    items: Sequence[Item],
    settings: ReasoningSettings,
    *,
    gold: bool = False,
    progress: TaskProgressCallback = lambda *_: None,
    ray: str | None = None,
) -> dict[str, CvrError]:
    """Add an exemplar for each of `items` to `pool`, saving each as soon as it is built.

    Args:
        pool: The destination.
        items: The questions.
        settings: The models. The `icl` and `base` methods store generic captions, and all
            others store context-aware descriptions.
        gold: Whether to store the items' ground truth instead of the model's answers.
        progress: Called after each item.
        ray: The address of a Ray cluster to run on.

    Returns:
        The error of each failed item, by item ID.
    """
    if gold:
        for item in items:
            validate_gold_answer(item)
    method = "base" if settings.method in ("icl", "base") else "caid"
    settings = settings.with_pool_encoder(pool).model_copy(update={"pool": None, "method": method})
    encoder = settings.get_exemplar_encoder()
    pool.check_encoder(encoder)
    settings.validate_models()
    errors = {}
    outcomes = map_distributed(partial(_try_build_exemplar, settings, gold), items, ray_address=ray)
    for completed_count, (item, outcome) in enumerate(outcomes, 1):
        if isinstance(outcome, CvrError):
            errors[item.id] = outcome
        else:
            pool.add_exemplars([outcome], encoder)
        progress("Building exemplars", completed_count, len(items))
    return errors


def _try_build_exemplar(
    settings: ReasoningSettings, gold: bool, item: Item
) -> tuple[Exemplar, FloatArray] | CvrError:
    try:
        if gold and not item.images:  # The item already has its descriptions and its answer.
            output = {"descriptions": item.descriptions, "choice": [], "answer": ""}
        else:
            output = graph.invoke(build_graph_input(item), context=settings)
        return build_exemplar(item, output, settings.get_exemplar_encoder(), gold)
    except (InputError, MediaError, ModelError) as error:
        return error
