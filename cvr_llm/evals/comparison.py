"""Compare the image descriptions of two methods in a run's log, using the judge graph.

This reproduces Table 3 (Chain-of-Comparison) and Figure 7 (direct comparison) of CVR-LLM.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

from cvr_llm import config
from cvr_llm.agent.judge.prompts import COMPARISON_STEPS, DIRECT_COMPARISON
from cvr_llm.agent.judge.state import JudgeSettings, Verdict
from cvr_llm.agent.reasoning.prediction import format_descriptions
from cvr_llm.errors import InputError, ModelError
from cvr_llm.evals.datasets.splitting import shuffle_keys
from cvr_llm.evals.log import RunLog, SampleResult
from cvr_llm.evals.statistics import Scores, compute_interval
from cvr_llm.parallel import map_unordered
from cvr_llm.progress import TaskProgressCallback

# A local model's prefix cache holds the chains of about this many pairs. With more, every step
# would process both descriptions again, which is most of the work on a CPU.
_CPU_CONCURRENCY = 2


def compare_methods(
    log: RunLog,
    a: str,
    b: str,
    settings: JudgeSettings,
    limit: int | None,
    seed: int,
    progress: TaskProgressCallback,
) -> dict[str, Any]:
    """Judge each sample that has descriptions from both methods.

    Args:
        log: The log of an evaluation.
        a: The name of the first method.
        b: The name of the second method.
        settings: The settings of the judge graph.
        limit: Judge a seeded sample of this many pairs, or all of them if None.
        seed: Seeds that sample.
        progress: Called after each pair.

    Returns:
        The contents of judgements.json: `table` has the rate of each verdict at each step, `pairs`
        has each pair's verdicts and reasons, and `failed` counts the pairs with an error.
    """
    results = log.read_results()
    for method in (a, b):
        if method not in results:
            raise InputError(f'The run has no method "{method}": expected {", ".join(results)}.')
    ids = shuffle_keys(results[a].keys() & results[b].keys(), seed)
    pairs = [(results[a][sample_id], results[b][sample_id]) for sample_id in ids]
    pairs = [pair for pair in pairs if all(any(result.descriptions) for result in pair)][:limit]
    if not pairs:
        raise InputError(f'No item has descriptions from both "{a}" and "{b}": try base and caid.')
    concurrency = config.get_concurrency()
    if settings.get_model("reasoner").spec.provider == "hf" and config.get_device_name() == "cpu":
        concurrency = min(concurrency, _CPU_CONCURRENCY)
    judgements = []
    for _, judgement in map_unordered(partial(_judge_pair, settings), pairs, concurrency):
        judgements.append(judgement)
        progress("Judging", len(judgements), len(pairs))
    judgements.sort(key=lambda judgement: judgement["id"])
    succeeded = [judgement for judgement in judgements if "error" not in judgement]
    if not succeeded:
        raise ModelError(judgements[0]["error"])
    table = {
        step: _compute_verdict_rates(succeeded, [step])
        for step in DIRECT_COMPARISON | COMPARISON_STEPS
    }
    table["average of the steps"] = _compute_verdict_rates(succeeded, list(COMPARISON_STEPS))
    failed_count = len(judgements) - len(succeeded)
    return {"a": a, "b": b, "table": table, "failed": failed_count, "pairs": judgements}


def _judge_pair(settings: JudgeSettings, pair: tuple[SampleResult, SampleResult]) -> dict[str, Any]:
    from cvr_llm.graphs.judge import graph

    a, b = (
        format_descriptions(result.descriptions).removeprefix("Picture: ").strip()
        for result in pair
    )
    inputs = {"task": pair[0].question, "a": a, "b": b}
    try:
        return {"id": pair[0].id} | inputs | graph.invoke(inputs, context=settings)
    except ModelError as error:
        return {"id": pair[0].id, "error": str(error)}


def _compute_verdict_rates(
    judgements: Sequence[dict[str, Any]], steps: Sequence[str]
) -> dict[str, Any]:
    """Return the mean rate of each verdict over `steps`, with its confidence interval."""
    rates: dict[str, dict[str, float]] = {verdict: {} for verdict in get_args(Verdict)}
    for judgement in judgements:
        verdicts = [row["verdict"] for row in judgement["comparisons"] if row["step"] in steps]
        for verdict in rates:
            rates[verdict][judgement["id"]] = verdicts.count(verdict) / len(verdicts)
    return {verdict: compute_interval(Scores(values)) for verdict, values in rates.items()}
