from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cvr_llm.classification.segmentation import (
    decode_viterbi,
    merge_segments,
    split_at_changes,
    split_uncertain_shots,
)
from cvr_llm.indexing.shots import Segment, segment_video
from cvr_llm.media.video.thumbnail import Thumbnail

# The logits of a frame, for two outcomes.
CLEAR_A, CLEAR_B, WEAK_B = [9, 0], [0, 9], [0, 0.8]
THUMBNAIL_PIXEL_COUNT = 32 * 24


def make_segments(durations, cuts=()):
    boundaries = pairwise(np.cumsum([0, *durations]).tolist())
    return [
        Segment(start, end, (start + end) / 2, index == 0 or index in cuts)
        for index, (start, end) in enumerate(boundaries)
    ]


def get_intervals(segments, logits):
    """Return (start, end, outcome) tuples."""
    return [interval[:3] for interval in merge_segments(segments, np.array(logits, float))]


def assert_contiguous(segments, end):
    starts, ends = [segment.start for segment in segments], [segment.end for segment in segments]
    assert [0, *ends] == [*starts, end]
    assert all(segment.start <= segment.frame_time <= segment.end for segment in segments)


def test_weak_or_short_change_is_smoothed():
    assert get_intervals(make_segments([4, 4, 4]), [CLEAR_A, WEAK_B, CLEAR_A]) == [(0, 12, 0)]
    assert get_intervals(make_segments([4, 1, 4]), [CLEAR_A, CLEAR_B, CLEAR_A]) == [(0, 9, 0)]


def test_confident_change_is_kept():
    intervals = get_intervals(make_segments([4, 3, 4]), [CLEAR_A, CLEAR_B, CLEAR_A])
    assert intervals == [(0, 4, 0), (4, 7, 1), (7, 11, 0)]


def test_smoothing_does_not_cross_cuts():
    intervals = get_intervals(make_segments([4, 1, 4], cuts={1, 2}), [CLEAR_A, WEAK_B, CLEAR_A])
    assert intervals == [(0, 4, 0), (4, 5, 1), (5, 9, 0)]


def test_merged_confidence_is_duration_weighted():
    segments, logits = make_segments([3, 1], cuts={1}), np.log([[0.9, 0.1], [0.6, 0.4]])
    assert list(merge_segments(segments, logits)) == [(0, 4, 0, pytest.approx(0.825))]


@given(arrays(float, (5, 3), elements=st.floats(-9, 0)), arrays(float, 5, elements=st.floats(0, 6)))
def test_viterbi_matches_exhaustive_search(logits, durations):
    scores = (logits - logits.max(axis=1, keepdims=True)).clip(-4) * durations[:, None]

    def score_path(path):
        return scores[range(5), path].sum() - 5 * np.count_nonzero(np.diff(path))

    expected = max(score_path(list(path)) for path in product(range(3), repeat=5))
    assert score_path(decode_viterbi(logits, durations)) == pytest.approx(expected)


@given(st.floats(3, 21))
def test_refinement_locates_change_within_one_second(change_time):
    def compute_logits(segments):
        rows = [CLEAR_A if segment.frame_time < change_time else CLEAR_B for segment in segments]
        return np.array(rows, float)

    segments = make_segments([4, 4, 4, 6, 6])
    for _ in range(4):
        segments = split_at_changes(segments, compute_logits(segments))
        assert_contiguous(segments, 24)
    (_, first_end, _), *_ = get_intervals(segments, compute_logits(segments))
    assert len(segments) <= 10
    assert first_end == pytest.approx(change_time, abs=1) or change_time > 20


def test_smoothed_confident_change_is_refined():
    segments, logits = make_segments([4, 2, 4]), np.array([CLEAR_A, CLEAR_B, CLEAR_A], float)
    assert get_intervals(segments, logits) == [(0, 10, 0)]
    assert {3.5, 6.5} <= {segment.frame_time for segment in split_at_changes(segments, logits)}


def test_uncertain_shot_splitting_is_limited():
    refined = split_uncertain_shots(make_segments([4] * 20, cuts=range(20)), np.zeros((20, 3)))
    assert len(refined) == 30
    assert_contiguous(refined, 80)


@given(st.lists(st.tuples(st.floats(0.01, 12), st.floats(0, 1)), min_size=1, max_size=60))
def test_segment_video_covers_all_thumbnails(steps):
    times = np.cumsum([gap for gap, _ in steps]).round(3).tolist()
    thumbnails = [
        Thumbnail(time, np.full((THUMBNAIL_PIXEL_COUNT, 3), shade, np.float32), load_image=None)
        for time, (_, shade) in zip(times, steps, strict=True)
    ]
    results = list(segment_video(thumbnails))
    assert_contiguous([segment for segment, _ in results], times[-1])
    assert all(segment.frame_time == thumbnail.time for segment, thumbnail in results)
