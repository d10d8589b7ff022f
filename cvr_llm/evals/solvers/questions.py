"""The solver that answers questions with the reasoning graph."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, get_args

from cvr_llm.agent.judge import prompts as judge_prompts
from cvr_llm.agent.judge.nodes import matches_reference
from cvr_llm.agent.reasoning import prompts as reasoning_prompts
from cvr_llm.agent.reasoning.exemplars import build_graph_input
from cvr_llm.agent.reasoning.model_calls import record_model_calls
from cvr_llm.agent.reasoning.settings import Method, ReasoningSettings
from cvr_llm.errors import InputError, MediaError, ModelError, UnparsedError
from cvr_llm.evals.datasets.base import QuestionDataset
from cvr_llm.evals.datasets.splitting import shuffle_candidates
from cvr_llm.evals.log import SampleResult
from cvr_llm.evals.plan import Plan
from cvr_llm.evals.solvers.exemplar_pool import attach_exemplar_pool
from cvr_llm.evals.task import Solver, SolverContext
from cvr_llm.indexing.cluster import map_distributed
from cvr_llm.models import registry
from cvr_llm.storage.items import Item

_LONGEST_OPTION = "longest-option"  # A baseline that runs no graph.


class QuestionSolver(Solver[QuestionDataset, ReasoningSettings | None]):
    """Answers each question with its candidates shuffled, to cancel a model's position bias."""

    methods = (*get_args(Method), _LONGEST_OPTION)
    prompt_modules = (judge_prompts, reasoning_prompts)
    baseline_methods = ("no-image", _LONGEST_OPTION)
    supports_supervised = True

    def create_settings(
        self, plan: Plan, method: str, overrides: dict[str, Any]
    ) -> ReasoningSettings | None:
        if method == _LONGEST_OPTION:
            return None
        return ReasoningSettings(**{"seed": plan.seed, **overrides, "method": method})

    def solve(
        self,
        dataset: QuestionDataset,
        settings: ReasoningSettings | None,
        context: SolverContext[QuestionDataset],
    ) -> Iterator[SampleResult]:
        items = [item for item in dataset.prepare_items() if item.id not in context.completed_ids]
        if not items:
            return
        settings = settings and attach_exemplar_pool(settings, context)
        # Ray workers cannot read an exemplar pool on the driver's disk.
        ray_address = None if settings and settings.pool else context.ray_address
        plan = context.plan
        answer = partial(_answer_item, context.variant, settings, plan.judge, plan.seed)
        for count, (_, result) in enumerate(
            map_distributed(answer, items, ray_address=ray_address), 1
        ):
            yield result
            context.progress(context.variant, count, len(items))


def _answer_item(
    variant: str, settings: ReasoningSettings | None, judge: Any, seed: int, item: Item
) -> SampleResult:
    shuffled_item, order = shuffle_candidates(item, seed)
    result = SampleResult(method=variant, id=item.id, question=item.question, order=order)
    if settings is None:
        result.choice = _choose_longest_option(item, order)
        return result
    with record_attempt(result):
        output = run_reasoning(build_graph_input(shuffled_item), settings, result)
        result.descriptions = output["descriptions"]
        if item.pick:  # The images were shuffled: restore the order of their descriptions.
            result.descriptions = [result.descriptions[order.index(i)] for i in sorted(order)]
        if item.is_open:
            model = registry.get_chat_model(judge or settings.reasoner, "reasoner", settings.exact)
            result.accepted = matches_reference(
                model, item.question, output["answer"], item.references
            )
        else:
            result.choice = sorted(order[index] for index in output["choice"])
    return result


def run_reasoning(
    inputs: dict[str, Any], settings: ReasoningSettings, result: SampleResult
) -> dict[str, Any]:
    """Return the reasoning graph's output, after copying its answer and evidence to `result`."""
    from cvr_llm.graphs.reasoning import graph

    output: dict[str, Any] = graph.invoke(inputs, context=settings)
    for key in ("answer", "confidence", "calibrated", "explanation", "citations", "usage", "trace"):
        setattr(result, key, output[key])
    return output


@contextmanager
def record_attempt(result: SampleResult) -> Iterator[None]:
    """Store the block's duration, model usage and any error about this sample in `result`."""
    start = time.perf_counter()
    with record_model_calls() as recorder:
        try:
            yield
        except (MediaError, ModelError, InputError) as error:
            result.error, result.unparsed = str(error), isinstance(error, UnparsedError)
    usage = recorder.usage
    result.seconds, result.requests = round(time.perf_counter() - start, 3), usage["requests"]
    result.tokens = {"input": usage["input_tokens"], "output": usage["output_tokens"]}


def _choose_longest_option(item: Item, order: list[int]) -> list[int] | None:
    """Ties, and questions that pick images, follow `order`. An open question has no choice."""
    if item.options:
        order = sorted(order, key=lambda index: -len(item.options[index]))
    return sorted(order[: item.pick or 1]) or None
