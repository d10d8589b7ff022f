import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cvr_llm.media.image import region_grid

LOGITS = arrays(float, (9, 3), elements=st.floats(-20, 20))
DIRECTIONS = arrays(float, 2, elements=st.floats(-5, 5))


@pytest.mark.parametrize(
    ("direction", "name"),
    [((-2, 0), "left"), ((2, -2), "top right"), ((0, 2), "bottom"), ((-2, 2), "bottom left")],
)
def test_local_match_outscores_uniform_match(direction, name):
    local_logits = 5.0 * (np.array(region_grid.REGION_NAMES) == name)
    logits = np.stack([np.full(9, 15.0), local_logits, local_logits[::-1]], axis=1)
    assert region_grid.score_direction(np.array(direction), logits).argmax() == 1


def test_region_names_match_boxes():
    regions = dict(zip(region_grid.REGION_NAMES, region_grid.REGIONS, strict=True))
    assert regions["top right"] == [0.5, 0, 1, 0.5]
    assert regions["middle"] == [0.25, 0.25, 0.75, 0.75]


@given(DIRECTIONS, LOGITS)
def test_rotation_negates_directions_and_heights(direction, logits):
    rotated_logits = logits[::-1]
    assert region_grid.score_direction(-direction, rotated_logits) == pytest.approx(
        region_grid.score_direction(direction, logits), abs=1e-9
    )
    assert region_grid.estimate_vertical_positions(rotated_logits) == pytest.approx(
        -region_grid.estimate_vertical_positions(logits), abs=1e-9
    )
    assert region_grid.score_direction(0 * direction, logits) == pytest.approx(
        np.zeros(3), abs=1e-9
    )
