"""The parsers and the mathematics of the rule planner."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cvr_llm.agent.reasoning.auto.arithmetic import decompose_question
from cvr_llm.agent.reasoning.auto.counting import compute_count_distribution, parse_counted_class
from cvr_llm.agent.reasoning.auto.language import is_language_supported
from cvr_llm.config import DEFAULT_MODELS
from cvr_llm.documents.page_selection import select_pages
from cvr_llm.documents.text_detection import may_contain_text
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import registry
from cvr_llm.models.calibration.profiles import get_agent_calibration
from cvr_llm.storage.image_references import create_reference
from tests.documents.generators import draw_rows, show_text, write_pdf
from tests.helpers import get_sample_path


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("How many cups are there in the picture?", ("cup", False)),
        ("Count the hot dogs.", ("hot dog", False)),
        ("number of people", ("person", False)),
        ("How many red cars can you see?", ("car", True)),
        ("How many of the dogs are on the bed?", ("dog", True)),
        ("How many candles are on the cake?", (None, False)),
        ("How many cake candles?", (None, False)),
        ("How many slices of pizza?", (None, False)),
        ("The cake has how many layers?", (None, False)),
        ("How many?", (None, False)),
    ],
)
def test_parse_counted_class(question, expected):
    assert parse_counted_class(question) == expected


@given(st.lists(st.floats(0, 1), max_size=30))
def test_count_distribution_is_normalized(scores):
    probabilities = compute_count_distribution(scores)
    assert len(probabilities) == len(scores) + 1
    assert probabilities.sum() == pytest.approx(1)
    assert compute_count_distribution([*scores, 1.0]) == pytest.approx([0, *probabilities])


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What is the difference in sales between 2019 and 2020?", ("abs({0} - {1})", 2)),
        ("Ratio of cats to dogs", ("{0} / {1}", 2)),
        ("What is the sum of Peru, Chile, and Brazil?", ("sum({values})", 3)),
        ("What is the average of May and June?", ("mean({values})", 2)),
        ("What is the average of 2010 to 2014?", None),
        ("What is the average between 2010 and 2014?", None),
        ("What is the difference between A, B and C?", None),
        ("What is the total for Peru?", None),
        ("Which is the highest?", None),
    ],
)
def test_decompose_question(question, expected):
    decomposition = decompose_question(question)
    assert (decomposition and (decomposition[0], len(decomposition[1]))) == expected


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Hvaða dýr er þetta?", False),
        ("ეს რა არის?", False),
        ("Couleur du chat", False),
        ('Was bedeutet "exit"?', False),
        ('"Was macht die Katze?"', False),
        ("kitten age", True),
        ("Leonardo da Vinci?", True),
        ("Is this Käsespätzle?", True),
        ('What does "Sehr geehrte Damen und Herren, wir bitten um Verständnis" mean?', True),
        ("7 * 6", True),
    ],
)
def test_language_probe(question, expected):
    name = DEFAULT_MODELS["viewer"]
    viewer = registry.get_chat_model(name, "viewer")
    assert is_language_supported(viewer, get_agent_calibration(name), question) == expected


def test_select_pages(tmp_path):
    contents = [show_text([f"This is section {number}."]) for number in range(1, 11)]
    contents[2] = contents[8] = show_text(["Replace the fuse."])
    write_pdf(tmp_path / "manual.pdf", contents)
    reference = create_reference(tmp_path / "manual.pdf")
    assert select_pages(reference, "Which fuse?", 4) == [3, 9]
    assert select_pages(reference, "Which fuse is on page 5?", 4) == [5]
    assert select_pages(reference, "Any kangaroo?", 4) == [1, 4, 7, 10]
    assert select_pages(reference, "Which fuse?", 12) == list(range(1, 11))


def test_may_contain_text():
    text = draw_rows(["Soup of the day", "Grilled halloumi", "Apple crumble", "Mint tea"])
    noise = np.random.default_rng(0).integers(0, 30, (text.height, text.width, 3), np.uint8)
    images = {
        "screenshot": text,
        "photographed text": Image.fromarray(np.maximum(text, 30) - noise),
        "photograph": Image.open(get_sample_path("cat")),
    }
    results = [may_contain_text(LazyImage.from_image(*item)) for item in images.items()]
    assert results == [True, True, False]
