import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from cvr_llm.retrieval.relevance import combine_logits, find_peak_interval

LOGITS = st.floats(-500, 500)


@given(LOGITS, LOGITS)
def test_combine_logits_is_mean_of_sigmoids(a, b):
    assert combine_logits([[a]]) == pytest.approx([expit(a)])
    lower, upper = combine_logits([[min(a, b)]]), combine_logits([[max(a, b)]])
    assert lower <= combine_logits([[a], [b]]) <= upper


@given(st.lists(st.floats(0, 1), min_size=1))
def test_peak_interval_contains_maximum(scores):
    first, last = find_peak_interval(np.array(scores))
    assert max(scores[first : last + 1]) == max(scores)


def test_peak_interval_ends_at_low_scores():
    assert find_peak_interval(np.array([0.9, 0.1, 0.85, 0.95, 0.9, 0.6, 0.9])) == (2, 4)
