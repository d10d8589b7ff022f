"""The solver that labels or tags files with the recognition graph."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, get_args

from cvr_llm.agent.progress import invoke_with_progress
from cvr_llm.classification import prompts
from cvr_llm.classification.labels import get_label_key
from cvr_llm.classification.settings import ClassificationSettings, MethodName
from cvr_llm.classification.validation import validate_tag_settings
from cvr_llm.config import get_concurrency
from cvr_llm.errors import InputError
from cvr_llm.evals.datasets.base import FileDataset, LabeledFile, TaggedFile
from cvr_llm.evals.log import SampleResult
from cvr_llm.evals.plan import Plan
from cvr_llm.evals.task import Solver, SolverContext
from cvr_llm.models.prompt import track_token_usage

_ENCODER_BATCH_SIZE = 2048  # Files per graph run. An interruption loses at most one batch.


@dataclass
class ClassificationSolver(Solver[FileDataset[Any], ClassificationSettings]):
    """Classifies files in batches, ignoring the user's stored corrections."""

    tags: bool = False  # Multi-label instead of single-label.
    frame_directories: bool = False  # Each sample is a directory with the frames of one video.
    template: str | None = None  # The dataset's published prompt template.

    methods = get_args(MethodName)
    prompt_modules = (prompts,)

    def create_settings(
        self, plan: Plan, method: str, overrides: dict[str, Any]
    ) -> ClassificationSettings:
        values: dict[str, Any] = {"frame_folders": self.frame_directories, "tags": self.tags}
        if method != "auto":  # The paper's methods use its settings, and `auto` the defaults.
            values["exact"] = method != "viewer"
            values["template"] = None if overrides.get("domain") else self.template
        values |= overrides | {"method": method, "corrections": False}
        settings = ClassificationSettings(**values)
        if settings.tags != self.tags:
            raise InputError('Cannot set "tags": it is true only for a target with "labels" rows.')
        if settings.moments:
            raise InputError('Cannot set "moments": an evaluation labels whole files.')
        validate_tag_settings(settings)
        return settings

    def solve(
        self,
        dataset: FileDataset[Any],
        settings: ClassificationSettings,
        context: SolverContext[Any],
    ) -> Iterator[SampleResult]:
        settings = settings.model_copy(update={"ray": context.ray_address})
        samples = [sample for sample in dataset.samples if sample.id not in context.completed_ids]
        batch_size = 4 * get_concurrency() if settings.method == "viewer" else _ENCODER_BATCH_SIZE
        if samples and (settings.method == "auto" or settings.escalate):
            # Each prediction depends on the other files, so all of them run again as one batch.
            samples, batch_size = dataset.samples, len(dataset.samples)
        for batch in batched(samples, batch_size, strict=False):
            yield from _classify_batch(batch, dataset.labels, settings, context)


def _classify_batch(
    samples: Sequence[LabeledFile | TaggedFile],
    labels: list[str],
    settings: ClassificationSettings,
    context: SolverContext[Any],
) -> list[SampleResult]:
    from cvr_llm.graphs.recognition import graph

    # The graph needs unique labels, but ImageNet has classes that share a name. Such classes
    # keep their own indices, and get adjacent ranks.
    label_indices: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        label_indices.setdefault(get_label_key(label), []).append(index)
    inputs = {
        "paths": [str(sample.path) for sample in samples if sample.path.exists()],
        "labels": [labels[indices[0]] for indices in label_indices.values()],
        "descriptions": context.plan.descriptions,
    }
    start = time.perf_counter()
    with track_token_usage() as tokens:
        output = (
            invoke_with_progress(graph, inputs, settings, context.progress)
            if inputs["paths"]
            else {}
        )
    seconds = round((time.perf_counter() - start) / len(samples), 5)
    rows_by_path = {row["path"]: row for row in output.get("predictions", [])}
    results = []
    for sample in samples:
        row = rows_by_path.get(str(sample.path), {"error": "The file is missing: download it."})
        fields = _parse_prediction(row, label_indices)
        fields.update(error=row["error"], seconds=seconds)
        results.append(SampleResult(method=context.variant, id=sample.id, **fields))
    results[0].tokens = +tokens  # The batch's total. Unary plus drops zero counts.
    return results


def _parse_prediction(row: dict[str, Any], label_indices: dict[str, list[int]]) -> dict[str, Any]:
    """Convert one of the graph's predictions to fields of `SampleResult`."""
    if row.get("scores"):
        tags = [index for tag in row["tags"] for index in label_indices[get_label_key(tag)]]
        return {"choice": tags, "scores": list(row["scores"].values())}
    ranking = []
    for entry in row.get("top", []):
        if entry["index"] is None:  # "None of these": the labels ranked below it do not count.
            break
        ranking += label_indices[get_label_key(entry["label"])]
    return {"choice": ranking[:5] or None, "confidence": row.get("confidence")}
