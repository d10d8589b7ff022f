"""Rank indexed files by their similarity to a text, to example images, or to both."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import TypedDict

import numpy as np

from cvr_llm.arrays import FloatArray
from cvr_llm.errors import InputError, MediaError
from cvr_llm.indexing.file_index import FileIndex
from cvr_llm.indexing.indexer import HashedFile
from cvr_llm.indexing.shots import Segment
from cvr_llm.indexing.timeline import Timeline, has_timeline
from cvr_llm.models.calibration.profiles import EncoderCalibration, get_encoder_calibration
from cvr_llm.retrieval.relevance import combine_logits, find_peak_interval

MATCH_THRESHOLD = 0.5  # the minimum score of a good match


class Match(TypedDict):
    path: str
    score: float  # from 0 to 1
    start: float | None  # of a video's best-scoring interval, in seconds
    end: float | None


def embed_examples(index: FileIndex, paths: Sequence[str]) -> Iterator[tuple[str, FloatArray]]:
    """Yield each file's content hash and embedding [dim]. Raise InputError for a bad file."""
    for path, outcome in zip(paths, index.add_files(paths), strict=True):
        result = index.embed_files([(path, outcome)])[0] if isinstance(outcome, str) else outcome
        if isinstance(result, MediaError):
            raise InputError(f"The example {path} cannot be used. {result}")
        yield str(outcome), result[0]


@dataclass(frozen=True)
class SearchQuery:
    """A search over `index`. If it has both a text and examples, a file must match both.

    Attributes:
        index: Holds the files' embeddings.
        text: A description of what to find.
        examples: Embeddings [dim], of which a file must resemble at least one.
        text_scores: By content hash, how much of `text` is written in the file, from 0 to 1.
    """

    index: FileIndex
    text: str = ""
    examples: Sequence[FloatArray] = ()
    text_scores: Mapping[str, float] = field(default_factory=dict)

    def score_files(self, files: Sequence[HashedFile]) -> FloatArray:
        """Return each file's maximum score over its tiles or segments, or NaN if unreadable."""
        scores = np.full(len(files), np.nan)
        text_scores = np.array([self.text_scores.get(file_hash, 0.0) for _, file_hash in files])
        is_video = np.array([has_timeline(path) for path, _ in files], bool)
        image_indices = np.flatnonzero(~is_video)
        images = list(compress(files, ~is_video))
        for embeddings, image_index_by_row in self.index.iter_embedding_batches(images):
            file_indices = image_indices[image_index_by_row]
            row_scores = self.score_embeddings(embeddings, text_scores[file_indices])
            np.fmax.at(scores, file_indices, row_scores)
        for file_index in np.flatnonzero(is_video).tolist():
            with suppress(MediaError):
                _, segment_scores = self._score_segments(files[file_index])
                scores[file_index] = segment_scores.max()
        return scores

    def get_top_matches(
        self, files: Sequence[HashedFile], scores: FloatArray, max_count: int
    ) -> list[Match]:
        """Return the matches with the highest `scores` [files]. Ties keep the order of `files`."""
        count = min(max_count, np.isfinite(scores).sum())
        top_indices = np.argsort(-scores, kind="stable")[:count]
        return [self._make_match(files[index], float(scores[index])) for index in top_indices]

    def score_embeddings(
        self, embeddings: FloatArray, text_scores: FloatArray | float = 0.0
    ) -> FloatArray:
        """Return scores [n] from 0 to 1, for `embeddings` [n, dim] and their `text_scores` [n]."""
        calibration = self._calibration
        logits = []
        # Both sets of coefficients are (slope, intercept) pairs.
        if self.text:
            visual_logits = np.polyval(
                calibration.text_match_coefficients, embeddings @ self._text_embedding
            )
            logits.append(np.add(visual_logits, calibration.word_match_logit * text_scores))
        if len(self.examples):
            distances = 1 - (embeddings @ np.stack(self.examples).T).max(axis=1)
            logits.append(-np.polyval(calibration.distance_coefficients, distances))
        return combine_logits(logits)

    @cached_property
    def _calibration(self) -> EncoderCalibration:
        return get_encoder_calibration(self.index.clip.signature)

    @cached_property
    def _text_embedding(self) -> FloatArray:
        return np.asarray(self.index.clip.embed_texts([self.text])[0])

    def _score_segments(self, video: HashedFile) -> tuple[list[Segment], FloatArray]:
        timeline = Timeline(self.index.clip, *video)
        segments = timeline.get_segments()
        return segments, self.score_embeddings(timeline.embed_segments(segments))

    def _make_match(self, file: HashedFile, score: float) -> Match:
        path, _ = file
        match = Match(path=path, score=round(score, 4), start=None, end=None)
        if has_timeline(path):
            segments, segment_scores = self._score_segments(file)
            first, last = find_peak_interval(segment_scores)
            match["start"] = round(segments[first].start, 2)
            match["end"] = round(segments[last].end, 2)
        return match
