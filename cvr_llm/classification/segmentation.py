"""Temporal segmentation of a video: Viterbi smoothing within shots, and boundary refinement.

A segment is a short time range, represented by one frame. A shot is a run of segments between two
cuts. Shapes: n segments, c outcomes. `logits` is always [n, c].
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from math import ceil, inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray, softmax
from cvr_llm.indexing.shots import Segment

IndexArray = NDArray[np.intp]

# Within a shot, a label must lead by `_MAX_LOGIT_GAP` for 2.5 seconds to pay for two transitions.
_MAX_LOGIT_GAP = 4.0  # odds of about 50:1
_TRANSITION_COST = 5.0  # in logit-seconds
_BOUNDARY_TOLERANCE_SECONDS = 0.75  # A boundary this close to a frame is not refined further.
_UNCERTAIN_MARGIN = 2.0  # The logits of two frames of one shot often differ by this much.


class LabelledInterval(NamedTuple):
    start: float  # in seconds
    end: float
    outcome: int
    confidence: float


def merge_segments(segments: Sequence[Segment], logits: FloatArray) -> Iterator[LabelledInterval]:
    """Yield intervals that cover `segments`. Consecutive intervals have different outcomes."""
    durations = _get_durations(segments)
    runs = [(run, _pool_logits(run, logits, durations)) for run in _find_runs(segments, logits)]
    for outcome, group in groupby(runs, lambda run: int(run[1].argmax())):
        run_indices, run_logits = zip(*group, strict=True)
        weights = [durations[indices].sum() for indices in run_indices]
        confidence = float(np.average(softmax(run_logits)[:, outcome], weights=weights))
        first, last = segments[run_indices[0][0]], segments[run_indices[-1][-1]]
        yield LabelledInterval(first.start, last.end, outcome, confidence)


def decode_viterbi(logits: FloatArray, durations: FloatArray) -> list[int]:
    """Return the outcomes that maximize the duration-weighted logits, less transition costs."""
    scores = _subtract_row_max(logits).clip(-_MAX_LOGIT_GAP) * durations[:, None]
    for previous, current in pairwise(scores):  # The forward pass accumulates in `scores`.
        current += np.maximum(previous, previous.max() - _TRANSITION_COST)
    path = [int(scores[-1].argmax())]
    for totals in scores[-2::-1]:
        keeps_outcome = totals[path[-1]] >= totals.max() - _TRANSITION_COST
        path.append(path[-1] if keeps_outcome else int(totals.argmax()))
    return path[::-1]


def split_at_changes(segments: Sequence[Segment], logits: FloatArray) -> list[Segment]:
    """Split up to one second off both sides of each label change within a shot.

    A confident change counts even if smoothing removed it, because it may prove to be longer.
    """
    gaps, outcomes = _subtract_row_max(logits), logits.argmax(axis=1)
    changes = {int(run[0]) for run in _find_runs(segments, logits)}
    for before, after in pairwise(range(len(segments))):
        if max(gaps[before, outcomes[after]], gaps[after, outcomes[before]]) < -_MAX_LOGIT_GAP:
            changes.add(after)
    starts = {index for index in changes if not segments[index].starts_shot}
    ends = {index - 1 for index in starts}
    return _split_segments(segments, starts, ends, max_duration=1)


def split_uncertain_shots(segments: Sequence[Segment], logits: FloatArray) -> list[Segment]:
    """Split in three the segments of each uncertain shot that has only one or two.

    At most a quarter of `segments` are split, because unsuitable labels make all shots uncertain.
    """
    durations = _get_durations(segments)
    uncertain_shots = []
    for shot in _find_shots(segments):
        if len(shot) <= 2:
            margin = np.ptp(np.sort(_pool_logits(shot, logits, durations))[-2:])
            if margin < _UNCERTAIN_MARGIN:
                uncertain_shots.append((margin, shot.tolist()))
    indices = [index for _, shot in sorted(uncertain_shots) for index in shot]
    selected = set(indices[: ceil(len(segments) / 4)])
    return _split_segments(segments, selected, selected, max_duration=inf)


def _find_shots(segments: Sequence[Segment]) -> list[IndexArray]:
    """Return the segment indices of each shot."""
    cuts = [index for index, segment in enumerate(segments) if index and segment.starts_shot]
    return np.split(np.arange(len(segments)), cuts)


def _find_runs(segments: Sequence[Segment], logits: FloatArray) -> Iterator[IndexArray]:
    """Yield the segment indices of each run of one smoothed outcome within a shot."""
    durations = _get_durations(segments)
    for shot in _find_shots(segments):
        outcomes = decode_viterbi(logits[shot], durations[shot])
        yield from np.split(shot, np.flatnonzero(np.diff(outcomes)) + 1)


def _pool_logits(indices: IndexArray, logits: FloatArray, durations: FloatArray) -> FloatArray:
    """Return the duration-weighted mean [c] of the rows `indices`."""
    return np.asarray(np.average(logits[indices], axis=0, weights=durations[indices]))


def _subtract_row_max(logits: FloatArray) -> FloatArray:
    return np.asarray(logits - logits.max(axis=1, keepdims=True))


def _get_durations(segments: Sequence[Segment]) -> FloatArray:
    return np.array([segment.end - segment.start for segment in segments]).clip(1e-3)


def _split_segments(
    segments: Sequence[Segment], starts: set[int], ends: set[int], max_duration: float
) -> list[Segment]:
    """Split a new segment off the start of each index in `starts`, and off the end for `ends`.

    A new segment takes 2/3 of the time between the boundary and the frame, up to `max_duration`.
    """
    result = []
    for index, segment in enumerate(segments):
        head_seconds = segment.frame_time - segment.start
        if index in starts and head_seconds > _BOUNDARY_TOLERANCE_SECONDS:
            boundary = segment.start + min(max_duration, head_seconds * 2 / 3)
            result.append(segment._replace(end=boundary, frame_time=(segment.start + boundary) / 2))
            segment = segment._replace(start=boundary, starts_shot=False)
        tail_seconds = segment.end - segment.frame_time
        if index in ends and tail_seconds > _BOUNDARY_TOLERANCE_SECONDS:
            boundary = segment.end - min(max_duration, tail_seconds * 2 / 3)
            result.append(segment._replace(end=boundary))
            segment = Segment(boundary, segment.end, (boundary + segment.end) / 2, False)
        result.append(segment)
    return result
