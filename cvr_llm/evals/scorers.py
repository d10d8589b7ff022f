"""Scorers of questions, labels, retrieval and tags. `task.Scorer` documents the methods."""

from dataclasses import dataclass, replace

import numpy as np

from cvr_llm.classification.schemas import NONE_OF_THESE
from cvr_llm.evals import predictions
from cvr_llm.evals.datasets.base import (
    CaptionedImage,
    FileDataset,
    LabeledFile,
    QuestionDataset,
    RetrievalDataset,
    TaggedFile,
)
from cvr_llm.evals.log import ResultsById, SampleResult
from cvr_llm.evals.metrics import Metric
from cvr_llm.evals.statistics import Scores
from cvr_llm.evals.tag_metrics import compute_mean_average_precision, compute_micro_f1
from cvr_llm.servers.cards import FileCard, QuestionCard
from cvr_llm.storage.items import Item


@dataclass(frozen=True)
class QuestionScorer:
    """Scores questions with those of `metrics` that apply to at least one of them."""

    metrics: list[Metric]
    prediction_readers = {".jsonl": predictions.read_choices, ".csv": predictions.read_winogavil}

    def score(self, dataset: QuestionDataset, results: ResultsById) -> dict[str, Scores]:
        scores_by_name = {}
        for metric in self.metrics:
            scores = metric.compute_scores(dataset.samples, results)
            if scores.values:
                scores_by_name[metric.name] = scores
        return scores_by_name

    def create_cards(
        self, dataset: QuestionDataset, item: Item, result: SampleResult
    ) -> list[QuestionCard]:
        # Show the images in the shuffled order, which is the one that the trace refers to.
        order = result.order if item.pick and result.order else range(len(item.visual_inputs))
        # With `pick`, the candidates are the images instead of `options`.
        names = item.options or {index: f"picture {n}" for n, index in enumerate(order, 1)}
        choice, target = result.choice or [], item.answer or []
        descriptions = result.descriptions or item.descriptions
        card = QuestionCard(
            question=item.question,
            images=[item.images[index] for index in order] if item.images else [],
            descriptions=[descriptions[index] for index in order] if descriptions else [],
            options=item.options,
            answer=result.answer or ", ".join(names[index] for index in choice),
            truth=", ".join(names[index] for index in target) or " / ".join(item.references),
            correct=bool(result.accepted) if item.is_open else sorted(choice) == sorted(target),
            confidence=result.confidence,
            calibrated=result.calibrated,
            explanation=result.explanation,
            citations=result.citations,
            usage=result.usage,
            trace=result.trace,
        )
        return [card]


class ClassificationScorer:
    """Top-1 and top-5 accuracy."""

    prediction_readers = {".jsonl": predictions.read_choices, ".json": predictions.read_gpt4vis}

    def score(self, dataset: FileDataset[LabeledFile], results: ResultsById) -> dict[str, Scores]:
        return _compute_top_k(dataset, results, metric_prefix="top")

    def create_cards(
        self, dataset: FileDataset[LabeledFile], sample: LabeledFile, result: SampleResult
    ) -> list[FileCard]:
        ranking = [dataset.labels[index] for index in result.choice or []]
        card = FileCard(
            path=str(sample.path),
            label=ranking[0] if ranking else None,
            truth=dataset.labels[sample.label],
            confidence=result.confidence,
            top=[
                {"label": label, "confidence": result.confidence if rank == 0 else None}
                for rank, label in enumerate(ranking)
            ],
        )
        return [card]


class RetrievalScorer:
    """Recall at 1 and at 5."""

    prediction_readers = ClassificationScorer.prediction_readers

    def score(self, dataset: RetrievalDataset, results: ResultsById) -> dict[str, Scores]:
        # Queries for the same image have correlated errors.
        clusters = {sample.id: str(sample.label) for sample in dataset.samples}
        recalls = _compute_top_k(dataset, results, metric_prefix="recall")
        return {name: replace(scores, clusters=clusters) for name, scores in recalls.items()}

    def create_cards(
        self, dataset: RetrievalDataset, sample: CaptionedImage, result: SampleResult
    ) -> list[QuestionCard]:
        """Show the target image, followed by the top match if that is a different image."""
        indices = [sample.label]
        if result.choice and result.choice[0] != sample.label:
            indices.append(result.choice[0])
        card = QuestionCard(
            question=sample.caption,
            images=[str(dataset.directory / dataset.labels[index]) for index in indices],
            answer=f"picture {len(indices)}" if result.choice else "",
            truth="picture 1",
            correct=bool(result.choice) and len(indices) == 1,
            confidence=result.confidence,
        )
        return [card]


class TaggingScorer:
    """Mean average precision and micro F1. A failed file has no tags and ranks last."""

    prediction_readers = {"*": predictions.read_tags}

    def score(self, dataset: FileDataset[TaggedFile], results: ResultsById) -> dict[str, Scores]:
        scores_by_name = {}
        for suffix, samples in dataset.group_by_skill(results).items():
            shape = len(samples), len(dataset.labels)
            targets, predicted = np.zeros(shape, bool), np.zeros(shape, bool)
            label_scores = np.zeros(shape)
            for row, sample in enumerate(samples):
                targets[row, sample.tags] = True
                predicted[row, results[sample.id].choice or []] = True
                label_scores[row] = results[sample.id].scores or -np.inf
            if targets.any():
                ids = [sample.id for sample in samples]
                for name, values in (
                    ("map", compute_mean_average_precision(label_scores, targets)),
                    ("f1", compute_micro_f1(predicted, targets)),
                ):
                    values_by_id = dict(zip(ids, values.tolist(), strict=True))
                    scores_by_name[name + suffix] = Scores(values_by_id)
        return scores_by_name

    def create_cards(
        self, dataset: FileDataset[TaggedFile], sample: TaggedFile, result: SampleResult
    ) -> list[FileCard]:
        def format_tags(indices: list[int]) -> str:
            return ", ".join(sorted(dataset.labels[index] for index in indices)) or NONE_OF_THESE

        label = None if result.choice is None else format_tags(result.choice)
        truth = format_tags(sample.tags)
        return [FileCard(path=str(sample.path), label=label, truth=truth)]


def _compute_top_k[S: LabeledFile](
    dataset: FileDataset[S], results: ResultsById, metric_prefix: str
) -> dict[str, Scores]:
    """Score whether each sample's label is in its top 1 and its top 5, overall and by skill."""
    scores_by_name = {}
    for suffix, samples in dataset.group_by_skill(results).items():
        for k in (1, 5):
            values = {}
            for sample in samples:
                ranking = results[sample.id].choice or []
                values[sample.id] = float(sample.label in ranking[:k])
            chance = min(1.0, k / len(dataset.labels))
            scores_by_name[f"{metric_prefix}{k}{suffix}"] = Scores(values, chance=chance)
    return scores_by_name
