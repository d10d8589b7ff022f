"""The exemplar pool that an evaluation builds for methods that use in-context learning.

A first pass answers the items without exemplars, and its answers become the pool. In a supervised
run, the pool has the gold answers of the training partition instead.
"""

import json
from pathlib import Path

from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.agent.run_identity import describe_settings
from cvr_llm.errors import FatalError, OutageError
from cvr_llm.evals.datasets.base import QuestionDataset
from cvr_llm.evals.datasets.splitting import TRAIN_TO_TEST_RATIO, shuffle_candidates
from cvr_llm.evals.task import SolverContext
from cvr_llm.graphs.exemplars import fill_pool
from cvr_llm.models.prompt import track_token_usage
from cvr_llm.retrieval.pools.pool import ExemplarPool
from cvr_llm.storage.atomic import write_atomically
from cvr_llm.storage.cache import make_key

# Variants that differ only in these settings share one pool.
_RETRIEVAL_SETTINGS = {"k", "alpha", "retrieval", "seed"}
_SUMMARY_FILE = "first-pass.json"  # Written last, so it marks a complete pool.


def attach_exemplar_pool(
    settings: ReasoningSettings, context: SolverContext[QuestionDataset]
) -> ReasoningSettings:
    """Return `settings` with a pool in the output directory, if it needs one and names none."""
    supervised = context.plan.supervised
    uses_exemplars = settings.supports_exemplars and settings.k > 0
    if settings.pool or not uses_exemplars or (settings.method == "auto" and not supervised):
        return settings
    pool_key = make_key(describe_settings(settings, exclude=_RETRIEVAL_SETTINGS), supervised)
    directory = context.output_directory / "pools" / pool_key[:12]
    if not (directory / _SUMMARY_FILE).exists():
        _build_pool(directory, settings, context)
    return settings.model_copy(update={"pool": str(directory)})


def _build_pool(
    directory: Path, settings: ReasoningSettings, context: SolverContext[QuestionDataset]
) -> None:
    plan, dataset, limit = context.plan, context.full_dataset, context.plan.limit
    if plan.supervised:
        dataset = dataset.select_partition("train", plan.seed)
        limit = limit and limit * TRAIN_TO_TEST_RATIO
    items = dataset.select_subset(limit, plan.seed).prepare_items()
    with track_token_usage() as tokens:
        errors = fill_pool(
            ExemplarPool(str(directory)),
            [shuffle_candidates(item, plan.seed)[0] for item in items],
            settings,
            gold=plan.supervised,
            progress=context.progress,
            ray=context.ray_address,
        )
    for error in errors.values():
        # Results from an incomplete pool would be final, because a resumed run keeps them.
        if isinstance(error, OutageError):
            raise FatalError(f"The exemplar pool is incomplete: repeat the command. {error}")
    with write_atomically(directory / _SUMMARY_FILE) as temp_path:
        temp_path.write_text(json.dumps({"tokens": tokens, "left_out": len(errors)}))
