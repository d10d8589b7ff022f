"""Render results and their images as one self-contained HTML file, which works offline."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from statistics import NormalDist
from typing import Any

from cvr_llm.servers.cards import Card, FieldCard, FileCard, QuestionCard, build_file_cards
from cvr_llm.servers.html_page import render_page
from cvr_llm.servers.reports.document_pages import render_documents
from cvr_llm.servers.reports.redaction import PathRedactor, deduplicate_names, find_common_directory
from cvr_llm.servers.reports.sources import serialize_field_cards
from cvr_llm.servers.thumbnails import ThumbnailKey, create_thumbnail_key, render_thumbnails
from cvr_llm.storage.overwrite_guard import write_output

__all__ = ["FileCard", "QuestionCard", "render_report", "write_report"]

_MAX_THUMBNAIL_COUNT = 10_000
_FULL_SIZE_SIDE = 1280
_FULL_SIZE_COUNT = 100
# The total area of the thumbnails after the first `_FULL_SIZE_COUNT`. It limits the report's size.
_FILE_PIXEL_BUDGET = 2e8
_QUESTION_PIXEL_BUDGET = 5e8


def write_report(path: Path, title: str, **contents: Any) -> None:
    """Write `render_report(title, **contents)` to `path` atomically."""
    with write_output(path, "a report", backup=True) as temp_path:
        temp_path.write_bytes(render_report(title, **contents))


def render_report(
    title: str,
    *,
    metrics: Mapping[str, Any] | None = None,
    rows: Iterable[Mapping[str, Any]] = (),
    files: Sequence[FileCard] = (),
    questions: Sequence[QuestionCard] = (),
    fields: Sequence[FieldCard] = (),
    search_paths: Sequence[str] = (),
) -> bytes:
    """Return a report as HTML. It contains no absolute path.

    Args:
        title: The page's heading.
        metrics: An evaluation's metrics.
        rows: A graph's output rows: labels, tags, moments, or the matches of a search.
        files: Results by file. Unlike `rows`, they keep their `name`.
        questions: Results by question.
        fields: Results by extracted value.
        search_paths: The paths that the command was given. File names are relative to them.
            The default is the directory that contains all the files.
    """
    row_cards = build_file_cards(rows)
    paths = [card.path for card in [*files, *row_cards]] + [card.path for card in fields]
    paths += [path for card in questions for path in card.images]
    redactor = PathRedactor(search_paths or find_common_directory(paths))
    methods = metrics["methods"] if metrics else ()
    method_names = deduplicate_names({name: redactor.redact_message(name) for name in methods})
    row_cards = [replace(card, name=redactor.get_relative_path(card.path)) for card in row_cards]
    files = [_redact_card(card, redactor, method_names) for card in [*files, *row_cards]]
    questions = [_redact_card(card, redactor, method_names) for card in questions]
    fields = [replace(card, name=redactor.get_relative_path(card.path)) for card in fields]
    fields = [_redact_card(card, redactor, method_names) for card in fields]
    data = _serialize_cards(files, questions)
    data["fields"] = serialize_field_cards(fields, data["pictures"])
    data["metrics"] = metrics and _prepare_metrics(metrics, redactor, method_names)
    return render_page("report", redactor.redact_message(title), data)


def _serialize_cards(
    files: Sequence[FileCard], questions: Sequence[QuestionCard]
) -> dict[str, Any]:
    """Return the cards as JSON, with each path replaced by indices into the embedded media."""
    # Mistakes and low confidences come first, so that they get the largest thumbnails.
    sorted_files = sorted(files, key=lambda card: (card.label == card.truth, card.confidence or 0))
    sorted_questions = sorted(questions, key=lambda card: bool(card.correct))
    file_keys = [ThumbnailKey(card.path, card.thumbnail_time) for card in sorted_files]
    question_keys = []
    for card in sorted_questions:
        question_keys += [*map(ThumbnailKey, card.images), *_list_cited_keys(card)]

    thumbnails = _render_within_budget(file_keys, _FILE_PIXEL_BUDGET)
    thumbnails |= _render_within_budget(question_keys, _QUESTION_PIXEL_BUDGET)
    thumbnail_indices = {key: index for index, key in enumerate(thumbnails)}
    documents = render_documents(key.path for key in [*file_keys, *question_keys])
    document_indices = {path: index for index, path in enumerate(documents)}
    return {
        "pictures": list(thumbnails.values()),
        "documents": list(documents.values()),
        "files": [
            card.to_dict()
            | {"picture": thumbnail_indices.get(ThumbnailKey(card.path, card.thumbnail_time))}
            | {"document": document_indices.get(card.path)}
            for card in files
        ],
        "questions": [
            card.to_dict()
            | {"citedPictures": [thumbnail_indices.get(key) for key in _list_cited_keys(card)]}
            | {"images": [thumbnail_indices.get(ThumbnailKey(path)) for path in card.images]}
            | {"documents": [document_indices.get(path) for path in card.images]}
            for card in questions
        ],
    }


def _list_cited_keys(card: QuestionCard) -> list[ThumbnailKey]:
    return [create_thumbnail_key(card.images[c["image"] - 1], c) for c in card.citations]


def _redact_card[C: Card](card: C, redactor: PathRedactor, method_names: Mapping[str, str]) -> C:
    changes: dict[str, Any] = {
        "method": method_names.get(card.method, card.method),
        "error": card.error and redactor.redact_message(card.error),
    }
    if Path(card.name).is_absolute():
        changes["name"] = redactor.get_relative_path(card.name)
    if isinstance(card, QuestionCard):
        changes["explanation"] = redactor.redact_known_directories(card.explanation)
        changes["trace"] = [
            {**step, "text": redactor.redact_known_directories(step["text"])} for step in card.trace
        ]
    return replace(card, **changes)


def _prepare_metrics(
    metrics: Mapping[str, Any], redactor: PathRedactor, method_names: Mapping[str, str]
) -> dict[str, Any]:
    """Return the metrics that the page shows. A method's name can contain a model's path."""
    new_keys = dict(method_names)
    for first, second in permutations(method_names, 2):
        new_keys[f"{first} - {second}"] = f"{method_names[first]} - {method_names[second]}"
    tables = {name: metrics[name] for name in ("methods", "paper")}
    pair_count = len(metrics["differences"])
    tables["differences"] = {
        pair: {
            metric: difference | {"significant": _is_significant(difference, pair_count)}
            for metric, difference in differences.items()
        }
        for pair, differences in metrics["differences"].items()
    }
    tables["work"] = {
        method: {"failed": work["failed"], "unparsed": work["unparsed"]}
        for method, work in metrics["work"].items()
    }
    return {"protocol": redactor.redact_message(metrics["protocol"])} | {
        name: {new_keys[key]: value for key, value in table.items()}
        for name, table in tables.items()
    }


def _is_significant(difference: Mapping[str, float], pair_count: int) -> bool:
    """Test at the 5% level, with a Bonferroni correction for `pair_count` pairs of methods.

    The 95% interval is widened about its value by the ratio of the two normal quantiles.
    """
    quantile = NormalDist().inv_cdf
    scale = quantile(1 - 0.025 / pair_count) / quantile(1 - 0.025)
    value = difference["value"]
    margin = value - difference["low"] if value > 0 else difference["high"] - value
    return abs(value) > scale * margin


def _render_within_budget(
    keys: Iterable[ThumbnailKey], pixel_budget: float
) -> dict[ThumbnailKey, str]:
    """Render the first `_MAX_THUMBNAIL_COUNT` distinct `keys`, the earliest at full size."""
    unique_keys = list(dict.fromkeys(keys))[:_MAX_THUMBNAIL_COUNT]
    pixels_per_thumbnail = pixel_budget / max(len(unique_keys), 1)
    reduced_side = min(_FULL_SIZE_SIDE, int(pixels_per_thumbnail**0.5))
    max_sides = {
        key: _FULL_SIZE_SIDE if index < _FULL_SIZE_COUNT else reduced_side
        for index, key in enumerate(unique_keys)
    }
    return render_thumbnails(max_sides)
