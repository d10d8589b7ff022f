"""Readers of predictions from other programs, so that they can be scored without a model.

Each reader skips rows for samples that are not in the dataset, so that `--limit` can apply, and
uses the file's stem as the method name.
"""

import json
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from cvr_llm.classification.labels import get_label_key
from cvr_llm.errors import InputError, summarize_error
from cvr_llm.evals.datasets.base import (
    Dataset,
    FileDataset,
    LabeledFile,
    QuestionDataset,
    TaggedFile,
)
from cvr_llm.evals.datasets.files import read_csv, read_json
from cvr_llm.evals.log import SampleResult
from cvr_llm.evals.task import Task
from cvr_llm.storage.items import convert_integral_float, read_json_lines

_TAGS_ROW_EXAMPLE = '{"path": "a.jpg", "tags": ["dog"], "scores": {"dog": 0.9, "ball": 0.1}}'


def read_predictions(path: Path, task: Task[Any]) -> dict[str, SampleResult]:
    """Return the predictions in `path` for the samples of `task`, by sample id."""
    readers = task.scorer.prediction_readers
    read = readers.get(path.suffix.lower()) or readers.get("*")
    if read is None:
        raise InputError(f"Cannot score {path} on {task.name}: expected {' or '.join(readers)}.")
    results = {result.id: result for result in read(path, task.dataset)}
    if not results:
        raise InputError(f"No prediction in {path} is for a sample of {task.name}.")
    if not any(result.is_answered for result in results.values()):
        raise InputError(f'No line of {path} has a "choice", or "accepted" for an open question.')
    return results


def read_choices(path: Path, dataset: Dataset[Any]) -> Iterator[SampleResult]:
    """Read JSON Lines of {"id", "choice"}, or of {"id", "accepted"} for open questions."""
    candidate_counts = {sample.id: dataset.count_candidates(sample) for sample in dataset.samples}
    seen_ids: set[str] = set()
    for line_number, row in read_json_lines(path):
        location = f"{path}, line {line_number}"
        if "id" not in row:
            raise InputError(f'{location}: "id" is missing.')
        sample_id = _normalize_id(row["id"], candidate_counts)
        if sample_id not in candidate_counts:
            continue
        add_unique_id(seen_ids, sample_id, location)
        choice, accepted = row.get("choice"), row.get("accepted")
        if choice is not None:
            choice = _parse_choice(choice, candidate_counts[sample_id], location)
        if not isinstance(accepted, bool | None):
            raise InputError(f'{location}: "accepted" is {accepted!r}, expected true or false.')
        yield SampleResult(method=path.stem, id=sample_id, choice=choice, accepted=accepted)


def read_tags(path: Path, dataset: FileDataset[TaggedFile]) -> Iterator[SampleResult]:
    """Read the JSON Lines that `cvr classify --tags` writes. A label without a score gets 0."""
    label_indices = {get_label_key(label): index for index, label in enumerate(dataset.labels)}
    ids_by_path = {sample.path.resolve(): sample.id for sample in dataset.samples}
    ids = {sample.id for sample in dataset.samples}
    seen_ids: set[str] = set()
    for line_number, row in read_json_lines(path):
        location = f"{path}, line {line_number}"
        try:
            raw_id = row["id"] if "id" in row else ids_by_path.get(Path(row["path"]).resolve(), "")
            scores = {get_label_key(label): float(score) for label, score in row["scores"].items()}
            tags = [get_label_key(tag) for tag in row["tags"]]
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{location}: expected a row like {_TAGS_ROW_EXAMPLE}.") from error
        sample_id = _normalize_id(raw_id, ids)
        if sample_id in ids and scores:
            add_unique_id(seen_ids, sample_id, location)
            choice = [label_indices[tag] for tag in tags if tag in label_indices]
            label_scores = [scores.get(label, 0.0) for label in label_indices]
            yield SampleResult(method=path.stem, id=sample_id, choice=choice, scores=label_scores)


def read_gpt4vis[S: LabeledFile](path: Path, dataset: FileDataset[S]) -> Iterator[SampleResult]:
    """Read GPT4Vis's JSON object of {file name: ranked label names}."""
    rankings = read_json(path)
    if not isinstance(rankings, dict) or not all(isinstance(r, list) for r in rankings.values()):
        raise InputError(f'{path}: expected {{"file name": ["best label", "next", ...]}}.')
    names = {str(name) for ranking in rankings.values() for name in ranking}
    indices_by_name = _match_label_names(dataset.labels, names)
    samples_by_alias = _index_by_alias(dataset.samples)
    for alias, ranking in rankings.items():
        if sample := samples_by_alias.get(alias):
            choice = []
            for name in ranking:
                # GPT4Vis drops unknown names before ranking. Two ImageNet names belong to two
                # classes each, and count as correct for both.
                if indices := indices_by_name.get(str(name)):
                    choice.append(sample.label if sample.label in indices else indices[0])
            yield SampleResult(method=path.stem, id=sample.id, choice=choice)


def read_winogavil(path: Path, dataset: QuestionDataset) -> Iterator[SampleResult]:
    """Read WinoGAViL's CSV, whose *_predictions column has JSON lists of candidate names."""
    rows = read_csv(path)
    columns = [name for name in (rows[0] if rows else []) if str(name).endswith("_predictions")]
    if len(columns) != 1 or "ID" not in rows[0]:
        raise InputError(f"{path}: expected an ID column and exactly one named *_predictions.")
    candidates_by_id = {item.id: item.tags.get("candidates") for item in dataset.samples}
    for row in rows:
        candidates, prediction = candidates_by_id.get(row["ID"]), row[columns[0]]
        if candidates and prediction:
            try:
                choice = [json.loads(candidates).index(name) for name in json.loads(prediction)]
            except (ValueError, TypeError) as error:
                raise InputError(
                    f"{path}, ID {row['ID']}: expected a JSON list of that row's candidates "
                    f"({summarize_error(error)}). IDs restart in each split: check --split."
                ) from error
            yield SampleResult(method=path.stem, id=row["ID"], choice=choice)


def add_unique_id(seen_ids: set[str], sample_id: str, location: str) -> None:
    """Add `sample_id` to `seen_ids`. Raise `InputError` if it is there already."""
    if sample_id in seen_ids:
        raise InputError(f'{location}: duplicate id "{sample_id}". Use one file per method.')
    seen_ids.add(sample_id)


def _normalize_id(value: Any, known_ids: Container[str]) -> str:
    return str(value) if str(value) in known_ids else str(convert_integral_float(value))


def _parse_choice(choice: Any, candidate_count: int, location: str) -> list[int]:
    values = choice if isinstance(choice, list) else [choice]
    indices = [convert_integral_float(value) for value in values]
    if not all(type(index) is int and 0 <= index < candidate_count for index in indices):
        raise InputError(
            f'{location}: "choice" is {choice!r:.60}, expected indices in 0..{candidate_count - 1}.'
        )
    return indices


def _match_label_names(labels: list[str], names: set[str]) -> dict[str, list[int]]:
    """Map each predicted name to the indices of the labels that it denotes.

    GPT4Vis compares names exactly, so a label that occurs verbatim in `names` matches only that
    spelling. The other labels match regardless of case, spaces and underscores.
    """
    exact, normalized = defaultdict(list), defaultdict(list)
    for index, label in enumerate(labels):
        if label in names:
            exact[label].append(index)
        else:
            normalized[_normalize_name(label)].append(index)
    return {name: exact[name] or normalized[_normalize_name(name)] for name in names}


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


def _index_by_alias[S: LabeledFile](samples: list[S]) -> dict[str, S]:
    """Index `samples` by id, and by each unambiguous way in which GPT4Vis abbreviates a path."""
    matches = defaultdict(list)
    for sample in samples:
        path = PurePosixPath(sample.id)
        numeric_suffix = path.name.replace("_aligned", "").rpartition("_")[2]
        with_parent = {f"{path.parent.name}/{name}" for name in (path.name, path.stem)}
        for alias in {path.name, path.stem, numeric_suffix, *with_parent}:
            matches[alias].append(sample)
    unambiguous = {alias: matched[0] for alias, matched in matches.items() if len(matched) == 1}
    return unambiguous | {sample.id: sample for sample in samples}
