"""Pairs each field with the candidates of its type, and builds the ranker's inputs."""

import re
import unicodedata
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from babel.numbers import get_currency_symbol

from cvr_llm.arrays import FloatArray, l2_normalize
from cvr_llm.documents.fields.candidates import (
    CHECKED_BOX,
    EMPTY_BOX,
    Candidate,
    Document,
    normalize_text,
)
from cvr_llm.documents.fields.features import VALUE_ROLE, compute_features, mask_text
from cvr_llm.documents.fields.schema import Field

_HASH_SIZE = 512
_MIN_OPTION_SIMILARITY = 0.65
_MAX_OPTION_LENGTH = 40  # characters of a candidate
_FIELD_TYPES = ("string", "number", "integer", "date", "boolean", "enum")


class RankerInputs(NamedTuple):
    """NumPy arrays, or torch tensors in training."""

    fields: Any  # [field, embedding]
    field_flags: Any  # [field, flag]
    texts: Any  # [text, embedding]
    similarities: Any  # [field, text, measure]
    text_indices: Any  # [candidate, role]
    layout: Any  # [candidate, feature]
    field_indices: Any  # [pair], in ascending order
    candidate_indices: Any  # [pair]
    option_similarities: Any  # [pair, 1]


@dataclass(frozen=True)
class Pairs:
    """Every field with every candidate that has a value of the field's type."""

    inputs: RankerInputs
    values: list[Any]  # the JSON value of each pair


def build_pairs(
    document: Document, fields: Sequence[Field], embed: Callable[[Sequence[str]], FloatArray]
) -> Pairs:
    """Return the pairs of `fields` and `document.candidates`, neither of which may be empty.

    Args:
        document: The pages.
        fields: Scalar fields.
        embed: Returns unit-length sentence embeddings [texts, dim].
    """
    features = compute_features(document)
    names = [mask_text(field.name) for field in fields]
    descriptions = [mask_text(field.description or field.name) for field in fields]
    texts, name_texts, description_texts = (
        _EncodedTexts(strings, embed) for strings in (features.texts, names, descriptions)
    )
    similarities = [
        *name_texts.compute_similarities(texts),
        *description_texts.compute_similarities(texts),
        *name_texts.compute_centred_cosines(texts),
        *description_texts.compute_centred_cosines(texts),
    ]
    pairs = []
    for field_index, field in enumerate(fields):
        if field.type in ("boolean", "enum"):
            value_embeddings = texts.embeddings[features.text_indices[:, VALUE_ROLE]]
            matches = _match_options(field, document.candidates, value_embeddings, embed)
        else:
            matches = [(_convert_value(c, field), 0.0) for c in document.candidates]
        pairs += [
            (field_index, candidate_index, similarity, value)
            for candidate_index, (value, similarity) in enumerate(matches)
            if value is not None
        ]
    inputs = RankerInputs(
        fields=l2_normalize(name_texts.vectors + description_texts.vectors),
        field_flags=np.array([_describe_field(field) for field in fields], np.float32),
        texts=l2_normalize(texts.vectors),
        similarities=np.stack(similarities, axis=-1).astype(np.float32),
        text_indices=features.text_indices,
        layout=features.layout,
        field_indices=np.array([pair[0] for pair in pairs], np.int64),
        candidate_indices=np.array([pair[1] for pair in pairs], np.int64),
        option_similarities=np.array([pair[2] for pair in pairs], np.float32)[:, None],
    )
    return Pairs(inputs, [pair[3] for pair in pairs])


class _EncodedTexts:
    """Sentence embeddings for meaning, and character trigrams for spelling."""

    def __init__(self, texts: Sequence[str], embed: Callable[[Sequence[str]], FloatArray]) -> None:
        self.trigrams = [_list_trigrams(text) for text in texts]
        self.embeddings = embed(texts) * np.array([[bool(text)] for text in texts])
        counts = np.zeros((len(texts), _HASH_SIZE), np.float32)
        for row, trigrams in zip(counts, self.trigrams, strict=True):
            for code in map(zlib.crc32, map(str.encode, trigrams)):
                row[code % _HASH_SIZE] += 1 if code & _HASH_SIZE else -1
        self.vectors = np.hstack([self.embeddings, l2_normalize(counts)])

    def compute_similarities(self, other: _EncodedTexts) -> list[FloatArray]:
        """Return several measures of similarity, each [texts, other texts]."""
        cosines = self.embeddings @ other.embeddings.T
        shared = np.array([[len(a & b) for b in other.trigrams] for a in self.trigrams])
        recall = shared / np.array([[max(1, len(trigrams))] for trigrams in self.trigrams])
        precision = shared / np.array([max(1, len(trigrams)) for trigrams in other.trigrams])
        measures = [cosines, recall * precision]
        return [*measures, *map(_suppress_non_maxima, measures), recall, precision]

    def compute_centred_cosines(self, other: _EncodedTexts) -> list[FloatArray]:
        """Return cosines about the mean of `other`, which is what all its texts have in common."""
        mean = other.embeddings.mean(axis=0)
        cosines = l2_normalize(self.embeddings - mean) @ l2_normalize(other.embeddings - mean).T
        return [cosines, _suppress_non_maxima(cosines)]


def _suppress_non_maxima(similarities: FloatArray) -> FloatArray:
    margins = similarities - similarities.max(axis=1, keepdims=True)
    return np.asarray(np.exp(8 * margins) * similarities)


def _list_trigrams(text: str) -> set[str]:
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    words = [f" {word} " for word in re.findall(r"[^\W\d_]+", unaccented)]
    return {word[start : start + 3] for word in words for start in range(len(word) - 2)}


def _describe_field(field: Field) -> list[bool]:
    is_question = field.name.endswith("?")
    return [*(field.type == name for name in _FIELD_TYPES), field.is_repeated, is_question]


def _convert_value(candidate: Candidate, field: Field) -> Any:
    """Return the value that `candidate` would give `field`, or None if it has another type."""
    if field.type == "string":
        return candidate.text
    if field.type == "integer" and isinstance(candidate.value, float):
        return int(candidate.value) if candidate.value.is_integer() else None
    return candidate.value if candidate.type == field.type else None


def _match_options(
    field: Field,
    candidates: Sequence[Candidate],
    embeddings: FloatArray,
    embed: Callable[[Sequence[str]], FloatArray],
) -> list[tuple[Any, float]]:
    """Return for each candidate the option that it spells or translates, and their similarity."""
    options = [True, False] if field.type == "boolean" else field.options
    labels = ["yes", "no"] if field.type == "boolean" else [str(option) for option in options]
    spellings = dict(zip(map(normalize_text, labels), options, strict=True))
    for label, option in zip(labels, options, strict=True):  # "€" spells "EUR".
        spellings.setdefault(normalize_text(get_currency_symbol(label, "en")), option)
    cosines = embeddings @ embed([mask_text(label.replace("_", " ")) for label in labels]).T
    matches: list[tuple[Any, float]] = []
    for candidate, row in zip(candidates, cosines, strict=True):
        text = candidate.text
        is_word = len(candidate.phrases) == 1 and 1 < len(text) <= _MAX_OPTION_LENGTH
        if field.type == "boolean" and re.fullmatch(f"{CHECKED_BOX}|{EMPTY_BOX}", text):
            matches.append((not re.fullmatch(EMPTY_BOX, text), 1))
        elif (spelling := normalize_text(text)) in spellings:
            matches.append((spellings[spelling], 1))
        elif is_word and candidate.value is None and row.max(initial=0) > _MIN_OPTION_SIMILARITY:
            matches.append((options[row.argmax()], row.max()))
        else:
            matches.append((None, 0))
    return matches
