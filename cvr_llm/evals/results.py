"""Score a run's log, and write metrics.json and report.html."""

import json
import logging
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

from cvr_llm.evals.log import FORMAT_VERSION, ResultsById, RunLog, SampleResult
from cvr_llm.evals.statistics import Scores, compute_interval, compute_paired_difference
from cvr_llm.evals.task import PaperResults, Task
from cvr_llm.servers.cards import Card, FieldCard, FileCard, QuestionCard
from cvr_llm.servers.reports.report import render_report
from cvr_llm.storage.atomic import write_atomically

type ScoresByVariant = Mapping[str, Mapping[str, Scores]]  # variant -> metric -> scores


def write_results(log: RunLog, task: Task[Any]) -> dict[str, Any]:
    """Write metrics.json and report.html beside `log`, and return the contents of metrics.json.

    Args:
        log: A complete log, with a result for each variant and sample.
        task: The task, with its dataset reduced to the test set.
    """
    header, results = log.read_header(), log.read_results()
    scores, answered_scores = {}, {}
    for variant, results_by_id in results.items():
        scores[variant] = task.scorer.score(task.dataset, results_by_id)
        if any(result.error for result in results_by_id.values()):
            answered = {key: result for key, result in results_by_id.items() if result.is_answered}
            answered_scores[variant] = task.scorer.score(task.dataset, answered)
    if encoder_warning := _get_encoder_warning(task, header["settings"]):
        logging.getLogger(__name__).warning(encoder_warning)
    first_pass_paths = sorted(log.directory.glob("pools/*/first-pass.json"))
    metrics = {
        "format": FORMAT_VERSION,
        "benchmark": task.name,
        "split": task.split,
        "protocol": f"{task.protocol} {encoder_warning}".strip(),
        "methods": _compute_intervals(scores),
        "answered_only": _compute_intervals(answered_scores),
        "differences": _compute_differences(scores),
        "paper": _get_paper_results(task, header["settings"]),
        "work": {
            variant: _summarize_errors_and_usage(results[variant].values()) for variant in results
        },
        "first_passes": [json.loads(path.read_bytes()) for path in first_pass_paths],
    }
    metrics |= {key: value for key, value in header.items() if key not in ("format", "files")}
    with write_atomically(log.directory / "metrics.json") as temp_path:
        temp_path.write_text(json.dumps(metrics, indent=2))
    report = _render_report(task, metrics, results)
    with write_atomically(log.directory / "report.html") as temp_path:
        temp_path.write_bytes(report)
    return metrics


def _compute_intervals(scores: ScoresByVariant) -> dict[str, Any]:
    return {
        variant: {metric: compute_interval(values) for metric, values in scores[variant].items()}
        for variant in scores
    }


def _compute_differences(scores: ScoresByVariant) -> dict[str, Any]:
    differences = {}
    for first, second in combinations(scores, 2):
        differences[f"{second} - {first}"] = {
            metric: compute_paired_difference(scores[second][metric], values)
            for metric, values in scores[first].items()
            if metric in scores[second]
            and values.values.keys() == scores[second][metric].values.keys()
        }
    return differences


def _get_paper_results(task: Task[Any], variants: Mapping[str, Any]) -> PaperResults:
    """Return the paper's figures for those of `variants` (name -> settings) that it measured."""
    paper_results = {}
    for variant, settings in variants.items():
        method = variant.split(" ")[0]
        key = task.paper_method if method == "auto" else method
        retrieval = (settings or {}).get("retrieval", "hybrid")
        if method in ("icl", "paper") and retrieval != "hybrid":
            key += f" retrieval={retrieval}"
        if key in task.paper_results:
            paper_results[variant] = task.paper_results[key]
    return paper_results


def _get_encoder_warning(task: Task[Any], variants: Mapping[str, Any]) -> str:
    """Return a warning if a variant uses another encoder than the paper, or else ""."""
    if not task.paper_encoder:
        return ""
    encoders = {
        settings["clip"]
        for settings in variants.values()
        if settings and settings["method"] != "viewer"
    }
    other_encoders = sorted(name for name in encoders if not name.endswith(task.paper_encoder))
    if not other_encoders:
        return ""
    return (
        f"The paper's figures are those of CLIP ViT-B/32, not of {' or '.join(other_encoders)}:"
        f" to compare like with like, add --clip {task.paper_encoder}."
    )


def _summarize_errors_and_usage(results: Collection[SampleResult]) -> dict[str, Any]:
    errors = Counter(result.error for result in results if result.error)
    return {
        "samples": len(results),
        "failed": sum(result.is_failed for result in results),
        "unparsed": sum(result.unparsed for result in results),
        "commonest_errors": dict(errors.most_common(3)),
        "seconds": round(sum(result.seconds for result in results), 2),  # Not wall-clock time.
        "requests": sum(result.requests for result in results),
        "tokens": sum((Counter(result.tokens) for result in results), Counter()),
    }


def _render_report(
    task: Task[Any], metrics: Mapping[str, Any], results: Mapping[str, ResultsById]
) -> bytes:
    cards: list[Card] = []
    for variant, results_by_id in results.items():
        for sample in task.dataset.samples:
            if result := results_by_id.get(sample.id):
                for card in task.scorer.create_cards(task.dataset, sample, result):
                    cards.append(replace(card, method=variant, name=sample.id, error=result.error))
    return render_report(
        f"{task.name} {task.split}",
        metrics=metrics,
        files=[card for card in cards if isinstance(card, FileCard)],
        questions=[card for card in cards if isinstance(card, QuestionCard)],
        fields=[card for card in cards if isinstance(card, FieldCard)],
    )
