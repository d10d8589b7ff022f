"""View models: a card holds what a page shows of the result for one file, question or value.

The field names are JSON keys that the scripts in `web/` read.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cvr_llm.agent.each.field_rows import UNSURE_THRESHOLD, format_value, iter_leaves
from cvr_llm.citations import Citation

_MIN_LISTED_TAG_COUNT = 9  # One for each digit shortcut of the review page.
_COPIED_COLUMNS = ("path", "label", "confidence", "unsure", "error", "start", "end", "score")


@dataclass(frozen=True, kw_only=True)
class Card:
    """What every result has."""

    name: str = ""  # displayed: a file's path, or a sample's id
    confidence: float | None = None
    calibrated: bool | None = None  # None if that was not recorded
    error: str | None = None
    truth: str | None = None  # the ground truth, in an evaluation
    method: str = ""  # the evaluated method

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set, except `path`: a report has no absolute paths."""
        return {
            name: value
            for name, value in vars(self).items()
            if value is not None and name != "path"
        }


@dataclass(frozen=True, kw_only=True)
class FileCard(Card):
    """The result for one file, or for one segment of a video."""

    path: str  # read for the thumbnail
    label: str | None = None
    tags: list[str] | None = None  # instead of `label`, in multi-label classification
    top: Sequence[Mapping[str, Any]] = ()  # {"label", "confidence"}, most probable first
    unsure: bool = False
    decided: bool = False  # whether a person gave the label
    start: float | None = None  # of a video segment, in seconds
    end: float | None = None
    rank: int | None = None  # among the matches of a search, from 1
    score: float | None = None  # of a search match

    @property
    def thumbnail_time(self) -> float | None:
        """The segment's midpoint in seconds. A frame at either end may show an adjacent segment."""
        return None if self.start is None else (self.start + (self.end or self.start)) / 2


@dataclass(frozen=True, kw_only=True)
class QuestionCard(Card):
    """One question, its inputs, the agent's steps and the answer."""

    question: str
    images: list[str]  # paths
    descriptions: Sequence[str] = ()  # shown if there are no images
    options: Sequence[str] = ()
    answer: str
    explanation: str = ""
    citations: Sequence[Citation] = ()
    usage: Mapping[str, int] | None = None
    # {"step", "text"}, and optionally "boxes" on the image whose index is "picture"
    trace: Sequence[Mapping[str, Any]] = ()
    correct: bool | None = None


@dataclass(frozen=True, kw_only=True)
class FieldCard(Card):
    """One extracted value, or the error of a file."""

    path: str  # the file that `citation` refers to
    key: str = ""  # the value's path, such as "items.0.price"
    field: str = ""  # `key` without list indices
    answer: str | None = None  # None for an absent field
    citation: Citation | None = None
    note: str | None = None
    unsure: bool = False
    correct: bool | None = None


def build_field_cards(row: Mapping[str, Any]) -> list[FieldCard]:
    """Return a card for each value in a `FieldRow`, or one card for its error."""
    if row["error"]:
        return [FieldCard(name=row["path"], path=row["path"], error=row["error"])]
    leaves = [leaf for field in row["fields"].items() for leaf in iter_leaves(*field)]
    return [build_field_card(row, [row["path"]], key, value) for key, value in leaves]


def build_field_card(
    row: Mapping[str, Any], images: Sequence[str], key: str, value: Any
) -> FieldCard:
    """Return the card of the `value` at `key`, in a `FieldRow` that was extracted from `images`."""
    confidence, citation = row["confidence"].get(key), row["citations"].get(key)
    path = images[citation["image"] - 1 if citation else 0]
    return FieldCard(
        name=path,
        path=path,
        key=key,
        field=key if key in row["fields"] else re.sub(r"\.\d+(?=\.|$)", "", key),
        answer=None if value in (None, []) else format_value(value),
        confidence=confidence,
        calibrated=row["calibrated"],
        citation=citation,
        note=row["notes"].get(key),
        unsure=confidence is not None and confidence < UNSURE_THRESHOLD,
    )


def build_file_cards(rows: Iterable[Mapping[str, Any]]) -> list[FileCard]:
    """Convert a graph's output rows. Rows that have a "score" are search matches, best first."""
    return [
        build_file_card(row, rank if "score" in row else None) for rank, row in enumerate(rows, 1)
    ]


def build_file_card(row: Mapping[str, Any], rank: int | None = None) -> FileCard:
    """Convert one output row: a label, a set of tags, a video segment or a search match."""
    fields = {name: row[name] for name in _COPIED_COLUMNS if name in row}
    fields["top"] = [
        {"label": entry["label"], "confidence": entry["confidence"]} for entry in row.get("top", [])
    ]
    fields["decided"] = row.get("decided_by") not in (None, "model")
    if "tags" in row:
        fields |= _build_tag_fields(row["tags"], row["scores"])
    return FileCard(name=row["path"], rank=rank, **fields)


def _build_tag_fields(tags: list[str], scores: Mapping[str, float]) -> dict[str, Any]:
    """The confidence of a set of tags is that of its least confident yes-or-no prediction."""
    confidences = [score if label in tags else 1 - score for label, score in scores.items()]
    ranked_labels = sorted(scores, key=lambda label: -scores[label])
    listed_labels = ranked_labels[: max(_MIN_LISTED_TAG_COUNT, len(tags))]
    return {
        "tags": tags,
        "top": [{"label": label, "confidence": scores[label]} for label in listed_labels],
        "confidence": min(confidences, default=None),
    }
