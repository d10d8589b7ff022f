"""Classification datasets with cached embeddings, in a tuning and a reporting split."""

import random
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks import inputs
from cvr_llm.arrays import softmax
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.few_shot.examples import Example
from cvr_llm.classification.few_shot.learner import FewShotLearner
from cvr_llm.classification.label_descriptions import generate_descriptions
from cvr_llm.classification.labels import get_label_descriptions, humanize_label
from cvr_llm.classification.scored_batch import ScoredBatch
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.classification.zero_shot.label_scorer import LabelScorer
from cvr_llm.classification.zero_shot.methods import METHODS
from cvr_llm.media.files import get_media_type

GPT4VIS_DATASET_NAMES = ("eurosat", "flowers102", "caltech101", "modelnet10")
DATASET_NAMES = (*GPT4VIS_DATASET_NAMES, "imagenet200", "dtd10")
EUROSAT_REPORTING_SIZE = 2000
DESCRIPTIONS_PER_LABEL = 5
# A number is the count of classes present; "tail N:1" is a geometric imbalance of that ratio.
CLASS_DISTRIBUTIONS = (
    "1", "2", "5", "most", "all", "unequal", "tail 5:1", "tail 30:1", "dominated"
)  # fmt: skip


@dataclass(frozen=True)
class EmbeddedDataset:
    """n labelled files and c labels, which can be classified again without encoding a file."""

    name: str
    labels: list[str]
    paths: list[str]
    targets: np.ndarray  # label indices [n], or booleans [n, c] for a multi-label dataset
    settings: ClassificationSettings

    @cached_property
    def hashes(self):
        return self.settings.index.add_files(self.paths)

    @cached_property
    def embeddings(self):
        """The embedding that `auto` classifies each file by. [n, d]"""
        files = list(zip(self.paths, self.hashes, strict=True))
        scorer = LabelScorer(METHODS["auto"], self.create_context())
        return np.stack(list(map(scorer.select_embedding, self.settings.index.embed_files(files))))

    @property
    def target_matrix(self):
        """Whether each label applies to each file. [n, c]"""
        if self.targets.ndim == 2:
            return self.targets
        return np.eye(len(self.labels), dtype=bool)[self.targets]

    def create_context(
        self, label_indices=None, calibration=None, descriptions=(), example_rows=(), **settings
    ):
        """Return a `ClassificationContext`.

        Args:
            label_indices: The labels to classify by; all if None.
            calibration: An `EncoderCalibration` to use in place of the shipped one.
            descriptions: The descriptions of each label.
            example_rows: The files to use as few-shot examples, with their target labels.
            settings: Overrides of `self.settings`.
        """
        labels = self.labels
        if label_indices is not None:
            labels = [labels[index] for index in label_indices]
        examples = [
            Example("", self.embeddings[row], {self.targets[row]: True}, "") for row in example_rows
        ]
        context = ClassificationContext(
            get_media_type(Path(self.paths[0])),
            list(map(humanize_label, labels)),
            self.settings.model_copy(update=settings),
            descriptions,
            examples,
        )
        if calibration:
            vars(context)["calibration"] = calibration  # Fills the cached property.
        return context

    def predict(self, rows=slice(None), **options):
        """Return the probabilities [len(rows), outcomes]. `options` go to `create_context`."""
        context = self.create_context(**options)
        scorer = LabelScorer(METHODS[context.settings.method], context)
        embeddings = self.embeddings[rows]
        logits = scorer.compute_logits(embeddings)
        if context.examples:
            batch = ScoredBatch([], embeddings, logits, {}, scorer.is_clustered)
            learner = FewShotLearner(context, batch)
            example_logits = scorer.compute_logits(context.example_embeddings)
            adapter = learner.fit(context.examples, context.example_embeddings, example_logits)
            logits = adapter(learner.build_features(embeddings, logits))
        return softmax(logits)

    def evaluate(self, rows=slice(None), **options):
        """Return whether the top-1 prediction of each of `rows` is correct."""
        return self.predict(rows, **options).argmax(axis=1) == self.targets[rows]

    def with_settings(self, **settings):
        return replace(self, settings=self.settings.model_copy(update=settings))

    def read_gpt4_descriptions(self, data_directory):
        published = inputs.read_gpt4vis_descriptions(data_directory, self.name)
        descriptions = get_label_descriptions(self.labels, published)
        return [texts[:DESCRIPTIONS_PER_LABEL] for texts in descriptions]

    def generate_descriptions(self):
        """Return label descriptions by the default reasoner."""
        settings = ClassificationSettings(sentences=DESCRIPTIONS_PER_LABEL)
        return generate_descriptions(self.labels, settings)


def load_split(data_directory, name, split, temp_directory, **settings):
    """Return an `EmbeddedDataset`.

    `split` is "tuning", "reporting" or "whole". The first two are EuroSAT's `val` and `test`, and
    seeded halves of the other datasets.
    """
    items_path = data_directory / name / "items.jsonl"
    if items_path.exists():
        rows = inputs.read_jsonl(items_path)
        labels = sorted({label for row in rows for label in row["labels"]})
        matrix = np.array([[label in row["labels"] for label in labels] for row in rows])
        targets = matrix if name == "coco-tags" else matrix.argmax(axis=1)
        paths = [items_path.parent / row["image"] for row in rows]
        samples = list(zip(paths, targets, strict=True))
    else:
        is_test = name == "eurosat" and split == "reporting"
        source_split = "test" if is_test else "val"
        dataset = inputs.load_dataset(data_directory, name, temp_directory, source_split)
        dataset = dataset.select_subset(EUROSAT_REPORTING_SIZE if is_test else None, 0)
        labels = list(dataset.labels)
        samples = [(sample.path, sample.label) for sample in dataset.samples]
    if name != "eurosat" and split != "whole":
        samples.sort(key=lambda sample: sample[0].parts[-2:])
        random.Random(0).shuffle(samples)
        middle = len(samples) // 2
        samples = samples[:middle] if split == "tuning" else samples[middle:]
    paths = [str(path) for path, _ in samples]
    targets = np.array([target for _, target in samples])
    return EmbeddedDataset(name, labels, paths, targets, ClassificationSettings(**settings))


def sample_by_distribution(targets, distribution, size, rng):
    """Return about `size` indices into `targets` [n], with one of `CLASS_DISTRIBUTIONS`."""
    classes, class_sizes = np.unique(targets, return_counts=True)
    class_count = len(classes)
    match distribution.split():
        case ["all"]:
            weights = np.ones(class_count)
        case ["most"]:
            weights = 1.0 * (np.arange(class_count) < 0.8 * class_count)
        case ["unequal"]:
            weights = rng.dirichlet([1.5] * class_count)
        case ["tail", ratio]:
            weights = float(ratio.split(":")[0]) ** -np.linspace(0, 1, class_count)
        case ["dominated"]:
            weights = np.append(10 * (class_count - 1), np.ones(class_count - 1))
        case [present_count]:
            is_present = np.arange(class_count) < int(present_count)
            weights = rng.dirichlet([1.5] * class_count) * is_present
    proportions = rng.permutation(weights / weights.sum())
    # Sampling is without replacement, so the class with the highest proportion limits the size.
    size = min(size, class_sizes[proportions.argmax()] / proportions.max())
    counts = (size * proportions + rng.random(class_count)).astype(int)
    class_rows = (rng.permutation(np.flatnonzero(targets == label)) for label in classes)
    return np.concatenate([rows[:count] for rows, count in zip(class_rows, counts, strict=True)])


def compute_calibration_error(probabilities, targets):
    """Return the expected calibration error of `probabilities` [n, c], over 15 bins."""
    confidences = probabilities.max(axis=1)
    is_correct = probabilities.argmax(axis=1) == targets
    bins = (confidences * 15).astype(int)
    return np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(confidences)
