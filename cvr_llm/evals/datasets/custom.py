"""Loaders for a target that is a path: a file of samples, or a directory of classes."""

import os
from pathlib import Path
from typing import Any

from cvr_llm.classification.labels import get_label_key, validate_labels
from cvr_llm.errors import InputError
from cvr_llm.evals.datasets import winogavil
from cvr_llm.evals.datasets.base import (
    CaptionedImage,
    FileDataset,
    LabeledFile,
    RetrievalDataset,
    TaggedFile,
)
from cvr_llm.evals.datasets.benchmark import QuestionTask, create_question_task
from cvr_llm.evals.datasets.files import read_json
from cvr_llm.evals.datasets.layouts import read_class_directories
from cvr_llm.evals.extraction import load_extraction_task
from cvr_llm.evals.metrics import JACCARD, MODEL_GRADED, TEXT_MATCH, Metric, create_accuracy_metrics
from cvr_llm.evals.scorers import ClassificationScorer, RetrievalScorer, TaggingScorer
from cvr_llm.evals.solvers.classification import ClassificationSolver
from cvr_llm.evals.solvers.retrieval import RetrievalSolver
from cvr_llm.evals.task import Task
from cvr_llm.storage.items import read_items, read_json_lines


def load_file_task(path: Path) -> Task[Any]:
    """Load a file of samples. Its suffix and the keys of its first row decide the kind of task."""
    if path.suffix.lower() == ".json":
        return _create_classification_task(_read_ground_truth(path), path.stem, "all")
    if path.suffix.lower() == ".csv":
        return winogavil.load_csv(path)
    name = path.parent.name if path.stem == "items" else path.stem
    _, first_row = next(read_json_lines(path), (0, {}))
    if "fields" in first_row:
        return load_extraction_task(path, name)
    if "captions" in first_row and "question" not in first_row:
        return _load_captions(path, name)
    if "labels" in first_row and "question" not in first_row:
        return _load_tags(path, name)
    return _load_questions(path, name)


def load_directory_task(directory: Path, split: str | None) -> Task[Any]:
    """Load `directory`/<class>/, or `directory`/`split`/<class>/."""
    root = directory / split if split else directory
    if not root.is_dir():
        raise InputError(f'{directory} has no subdirectory "{split}": omit --split.')
    dataset = read_class_directories(root)
    if len(dataset.labels) < 2 or not dataset.samples:
        raise InputError(f"{root}: expected two or more subdirectories of media, one per class.")
    if "train" in dataset.labels and ("test" in dataset.labels or "val" in dataset.labels):
        raise InputError(f"The subdirectories of {root} look like splits: choose one with --split.")
    return _create_classification_task(dataset, directory.name, split or "all")


def _create_classification_task(
    dataset: FileDataset[LabeledFile], name: str, split: str
) -> Task[Any]:
    solver, scorer = ClassificationSolver(), ClassificationScorer()
    protocol = "Top-1 and top-5 accuracy."
    return Task(dataset, solver, scorer, name=name, split=split, protocol=protocol)


def _read_ground_truth(path: Path) -> FileDataset[LabeledFile]:
    """Read GPT4Vis's JSON object of {file name: label}, which suffices to score predictions."""
    targets = read_json(path)
    if not isinstance(targets, dict) or {type(label) for label in targets.values()} != {str}:
        raise InputError(f'{path}: expected {{"file name": "label"}}. Items go in a .jsonl file.')
    indices = {label: index for index, label in enumerate(sorted(set(targets.values())))}
    samples = [LabeledFile(file, path.parent / file, indices[targets[file]]) for file in targets]
    return FileDataset(samples, list(indices))


def _load_questions(path: Path, name: str) -> QuestionTask:
    items = read_items(path)
    for item in items:
        target_field = "references" if item.is_open else "answer"
        if not getattr(item, target_field):
            raise InputError(f'{path}: item "{item.id}" has no "{target_field}" to score against.')
    metrics = [Metric("accuracy")]
    if any((item.pick or 1) > 1 for item in items):
        metrics.append(Metric("jaccard", JACCARD))
    metrics += create_accuracy_metrics("topic", items)
    metrics += [Metric("judge_rate", MODEL_GRADED), Metric("match", TEXT_MATCH)]
    for skill in sorted({item.skill for item in items if item.skill}):
        metrics.append(Metric(f"accuracy/{skill}", skill=skill))
        metrics.append(Metric(f"match/{skill}", TEXT_MATCH, skill=skill))
    protocol = "A choice is right if it equals the answer; a judge model rates open answers."
    return create_question_task(items, metrics, name=name, protocol=protocol)


def _load_captions(path: Path, name: str) -> Task[Any]:
    image_indices: dict[str, int] = {}
    samples = {}
    for line_number, row in read_json_lines(path):
        match row:
            case {"image": str(image), "captions": [str(text), *_] | str(text)} if text.strip():
                sample_id = str(row.get("id", line_number))
            case _:
                example = '{"image": "a.jpg", "captions": ["A dog in the snow."]}'
                raise InputError(f"{path}, line {line_number}: expected a row like {example}.")
        if sample_id in samples:
            raise InputError(f'{path}, line {line_number}: duplicate id "{sample_id}".')
        image = os.path.normpath(image)  # "./a.jpg" and "a.jpg" are one candidate.
        index = image_indices.setdefault(image, len(image_indices))
        skill = str(row["skill"]) if "skill" in row else None
        samples[sample_id] = CaptionedImage(sample_id, path.parent / image, index, skill, text)
    dataset = RetrievalDataset(list(samples.values()), list(image_indices), path.parent)
    protocol = "Each line's first caption is searched for among all the images: recall at 1 and 5."
    return Task(dataset, RetrievalSolver(), RetrievalScorer(), name=name, protocol=protocol)


def _load_tags(path: Path, name: str) -> Task[Any]:
    labels: list[str] = []  # The first spelling of each label.
    label_indices: dict[str, int] = {}  # By normalized spelling.
    samples = {}
    for line_number, row in read_json_lines(path):
        match row:
            case {"image": str(image), "labels": list(tags)} if all(map(_is_label, tags)):
                sample_id = str(row.get("id", image))
            case _:
                example = '{"image": "a.jpg", "labels": ["dog", "ball"]}'
                raise InputError(f"{path}, line {line_number}: expected a row like {example}.")
        if sample_id in samples:
            raise InputError(f'{path}, line {line_number}: duplicate id "{sample_id}".')
        for tag in tags:
            if get_label_key(tag) not in label_indices:
                label_indices[get_label_key(tag)] = len(labels)
                labels.append(tag)
        indices = sorted({label_indices[get_label_key(tag)] for tag in tags})
        skill = str(row["skill"]) if "skill" in row else None
        samples[sample_id] = TaggedFile(sample_id, path.parent / image, indices, skill)
    dataset = FileDataset(list(samples.values()), validate_labels(labels))
    solver = ClassificationSolver(tags=True)
    protocol = "Mean average precision over the labels that occur, and micro F1 at the threshold."
    return Task(dataset, solver, TaggingScorer(), name=name, protocol=protocol)


def _is_label(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
