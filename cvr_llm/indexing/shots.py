"""Shot boundary detection, and the division of shots into segments with one frame each.

Cuts are found by adaptive thresholding of the differences between consecutive thumbnails, in the
whole frame and in blocks of it, so that a cut inside an inset also counts. The input is streamed:
only a few seconds of thumbnails are in memory.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from math import sqrt
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvr_llm.media.video.thumbnail import Thumbnail

SEGMENT_SECONDS = 4.0
_MAX_SEGMENT_SECONDS = 1.5 * SEGMENT_SECONDS  # for the last segment of a shot
_MIN_SHOT_SECONDS = 0.7
_WINDOW_RADIUS = 3  # thumbnails on each side of a candidate cut
_MIN_FRAME_SCORE = 0.02
_FRAME_PEAK_RATIO = 3
# `benchmarks.accuracy.cuts` counts the true and false cuts that the next two values add.
_MIN_BLOCK_SCORE = 0.05
_BLOCK_PEAK_RATIO = 2.5
_MAX_COLOR_DRIFT = 0.08  # More ends a segment early, as in a dissolve or a pan.


class Segment(NamedTuple):
    """An interval of a video. Times are in seconds."""

    start: float
    end: float
    frame_time: float  # of the frame that represents the segment
    starts_shot: bool


class _Change(NamedTuple):
    """How much a thumbnail differs from the preceding one."""

    thumbnail: Thumbnail
    frame_score: float
    block_scores: NDArray[np.float32]  # [blocks]


def segment_video(thumbnails: Iterable[Thumbnail]) -> Iterator[tuple[Segment, Thumbnail]]:
    """Yield consecutive segments from time 0 to the last thumbnail, each with its frame.

    Adjacent segments of a shot are merged if their frames are near duplicates.
    """
    segments = _split_shots(detect_cuts(thumbnails))
    if (first := next(segments, None)) is None:
        return
    current, current_frame = first
    current = current._replace(start=0.0)
    for segment, frame in segments:
        if not segment.starts_shot and frame.is_near_duplicate(current_frame):
            current = current._replace(end=segment.end)
        else:
            yield current, current_frame
            current, current_frame = segment, frame
    yield current, current_frame


def detect_cuts(thumbnails: Iterable[Thumbnail]) -> Iterator[tuple[Thumbnail, bool]]:
    """Yield each thumbnail, and whether a shot starts with it. The first one always starts one."""
    window: deque[_Change | None] = deque([None] * _WINDOW_RADIUS)  # None is padding.
    last_cut_time: float | None = None
    for change in chain(_measure_changes(thumbnails), repeat(None, _WINDOW_RADIUS)):
        window.append(change)
        if len(window) <= 2 * _WINDOW_RADIUS:
            continue
        if center := window[_WINDOW_RADIUS]:
            thumbnail = center.thumbnail
            neighbours = [other for other in window if other and other is not center]
            is_cut = last_cut_time is None or (
                thumbnail.time >= last_cut_time + _MIN_SHOT_SECONDS
                and not thumbnail.continues_shot
                and _is_outlier(center, neighbours)
            )
            if is_cut:
                last_cut_time = thumbnail.time
            yield thumbnail, is_cut
        window.popleft()


def _is_outlier(change: _Change, neighbours: list[_Change]) -> bool:
    """Return whether `change` far exceeds `neighbours`, in the whole frame or in one block."""
    changed_blocks = change.block_scores > _MIN_BLOCK_SCORE
    median_score = median([other.frame_score for other in neighbours] or [0])
    if change.frame_score > _FRAME_PEAK_RATIO * median_score:
        return change.frame_score > _MIN_FRAME_SCORE or bool(changed_blocks.any())
    # Motion elsewhere hides a local cut. Blocks are noisier, so the baseline is their maximum.
    baseline = np.max([other.block_scores for other in neighbours], axis=0, initial=0)
    return bool((changed_blocks & (change.block_scores > _BLOCK_PEAK_RATIO * baseline)).any())


def _measure_changes(thumbnails: Iterable[Thumbnail]) -> Iterator[_Change]:
    """Score each change by the geometric mean of the pixel and colour-distribution differences.

    Motion raises mainly the first, whereas a cut raises both.
    """
    previous = None
    for thumbnail in thumbnails:
        previous = previous or thumbnail
        pixel_difference = thumbnail.measure_pixel_difference(previous)
        frame_score = sqrt(pixel_difference * thumbnail.measure_color_difference(previous))
        block_differences = thumbnail.measure_block_pixel_differences(previous)
        block_color_differences = thumbnail.measure_block_color_differences(previous)
        yield _Change(thumbnail, frame_score, np.sqrt(block_differences * block_color_differences))
        previous = thumbnail


def _split_shots(cuts: Iterable[tuple[Thumbnail, bool]]) -> Iterator[tuple[Segment, Thumbnail]]:
    """Divide the output of `detect_cuts` into segments of about `SEGMENT_SECONDS`."""
    pending: list[Thumbnail] = []
    starts_shot = True
    for thumbnail, is_cut in cuts:
        if pending and (is_cut or _has_drifted(pending[0], thumbnail)):
            yield _make_segment(pending, thumbnail.start, starts_shot)
            pending, starts_shot = [], is_cut
        pending.append(thumbnail)
        if thumbnail.time >= pending[0].time + _MAX_SEGMENT_SECONDS:
            count = sum(other.time < pending[0].time + SEGMENT_SECONDS for other in pending)
            yield _make_segment(pending[:count], pending[count].start, starts_shot)
            pending, starts_shot = pending[count:], False
    if pending:
        yield _make_segment(pending, pending[-1].time, starts_shot)


def _has_drifted(first: Thumbnail, current: Thumbnail) -> bool:
    is_long_enough = current.time >= first.time + SEGMENT_SECONDS / 2
    return is_long_enough and current.measure_color_difference(first) > _MAX_COLOR_DRIFT


def _make_segment(
    thumbnails: list[Thumbnail], end: float, starts_shot: bool
) -> tuple[Segment, Thumbnail]:
    start = thumbnails[0].start
    middle = min(thumbnails, key=lambda thumbnail: abs(thumbnail.time - (start + end) / 2))
    return Segment(start, end, middle.time, starts_shot), middle
