"""Word extraction, skew estimation and layout analysis."""

import textwrap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.documents.geometry import crop_quad, estimate_skew, rotate_points
from cvr_llm.documents.layout import arrange_lines
from cvr_llm.documents.pages import extract_words, list_pages
from cvr_llm.documents.words import Span, convert_to_words
from cvr_llm.errors import MediaError
from cvr_llm.storage.file_hashes import hash_file
from cvr_llm.storage.image_references import create_reference
from cvr_llm.storage.versions import VERSIONS
from tests.documents.generators import draw_rows, show_scan, show_text, write_pdf


def make_quad(left, top, width, height=16):
    return np.array([[0, 0], [width, 0], [width, height], [0, height]], float) + (left, top)  # noqa: RUF005


def arrange_phrases(phrases, angle=0):
    """Lay out (text, left, top) phrases, 8 pixels a character, on a page rotated by `angle`."""
    spans = [
        Span([text], rotate_points(make_quad(left, top, 8 * len(text)), angle)[None], angle)
        for text, left, top in phrases
    ]
    return arrange_lines(convert_to_words(spans, (1000, 1000)))


def test_ocr_golden(tmp_path):
    content = show_scan(380, 44) + show_text(["Typed footer"], top=40)
    path = write_pdf(tmp_path / "a.pdf", [content], scan=draw_rows(["Total\t48.30"], (30, 600)))
    words = extract_words(*list_pages(create_reference(path)))
    assert VERSIONS["ocr"] == 2
    assert [line["text"] for line in arrange_lines(words)] == ["Total 48.30", "Typed footer"]
    assert {word["text"]: word["box"] for word in words} == {
        "Total": pytest.approx([0.083, 0.495, 0.15, 0.542], abs=0.015),
        "48.30": pytest.approx([0.762, 0.495, 0.843, 0.542], abs=0.015),
        "Typed": pytest.approx([0.071, 0.832, 0.145, 0.875], abs=0.015),
        "footer": pytest.approx([0.151, 0.832, 0.22, 0.875], abs=0.015),
    }


def test_extract_words_rejects_changed_file(tmp_path):
    (page,) = list_pages(create_reference(write_pdf(tmp_path / "a.pdf", [show_text(["First"])])))
    write_pdf(tmp_path / "a.pdf", [show_text(["Second version"])])
    with pytest.raises(MediaError, match="changed"):
        extract_words(page)


def test_list_pages_of_damaged_pdf(tmp_path):
    (path := tmp_path / "a.pdf").write_bytes(b"%PDF-1.7 truncated")
    with pytest.raises(MediaError, match="cannot be read"):
        list_pages({"source": str(path), "hash": hash_file(path)})


@pytest.mark.parametrize("angle", [-3, 0, 0.7, 2])
def test_estimate_skew_from_axis_aligned_boxes(angle):
    image = draw_rows(["", "Pruning shears and seed trays", ""], width=440)
    image = image.rotate(-angle, 3, fillcolor="white")
    quad = make_quad(10, 45, 420, 70)
    assert estimate_skew([quad], [crop_quad(image, quad)]) == pytest.approx(angle, abs=0.25)


@given(
    st.permutations([(row, column) for row in range(4) for column in range(2)]),
    st.floats(0, 360),
    st.floats(0, 6),
)
def test_rows_ignore_order_rotation_and_jitter(cells, angle, jitter):
    phrases = [
        (f"{row}{column}", 500 * column, 20 * row + jitter * column) for row, column in cells
    ]
    lines = arrange_phrases(phrases, angle)
    assert [line["text"] for line in lines] == [f"{row}0 {row}1" for row in range(4)]


TEXTS = st.sampled_from(["7", "Total", "a line of running prose.", "A Long Cell Of A Table"])


@given(st.lists(st.tuples(TEXTS, st.integers(0, 600), st.integers(0, 120)), max_size=30))
def test_layout_keeps_every_word_once(phrases):
    lines = arrange_phrases(phrases)
    actual = " ".join(line["text"] for line in lines).replace("|", " ").split()
    assert sorted(actual) == sorted(word for text, *_ in phrases for word in text.split())


@given(
    st.lists(st.lists(st.booleans(), min_size=3, max_size=3).filter(any), min_size=1, max_size=5)
)
def test_table_cells_stay_in_columns(filled):
    table = [["Part", "Jan", "Feb", "Mar"]]
    table += [["Bolts", *("12" * is_filled for is_filled in row)] for row in filled]
    phrases = [
        (cell, 100 * column, 20 * row)
        for row, cells in enumerate(table)
        for column, cell in enumerate(cells)
        if cell
    ]
    assert [line["cells"] for line in arrange_phrases(phrases)] == table


def test_right_aligned_cells_under_left_aligned_headers():
    header = [("Part", 0, 0), ("Jan", 100, 0), ("Feb", 200, 0)]
    body = [("Bolts", 0, 20), ("12", 170, 20), ("Nuts", 0, 40), ("34", 270, 40)]
    cells = [line["cells"] for line in arrange_phrases(header + body)]
    assert cells == [["Part", "Jan", "Feb"], ["Bolts", "12", ""], ["Nuts", "", "34"]]


@given(st.integers(2, 4), st.integers(0, 19))
def test_prose_columns_between_title_and_footer(column_count, baseline_offset):
    body = [
        (f"line {row} of column {column} ends.", 220 * column, 40 + 20 * row + offset)
        for column in range(column_count)
        for offset in [baseline_offset * (column % 2)]
        for row in range(5)
    ]
    phrases = [("Title " * 20, 0, 0), *body, ("Footer " * 20, 0, 200)]
    assert [line["text"] for line in arrange_phrases(phrases)] == [text for text, *_ in phrases]


def wrap_column(text, left, top=0):
    return [(line, left, top + 20 * index) for index, line in enumerate(textwrap.wrap(text, 30))]


WRAPPED_CELLS = [
    (
        "The boiler fails to light when the water pressure is very low.",
        "Open the filling valve until the gauge shows one and a half bars of pressure.",
    ),
    (
        "A radiator stays cold at the top although its valve is open and the pump runs.",
        "Bleed the radiator with the key that is supplied.",
    ),
    (
        "The display flashes and shows no time after a power cut.",
        "Hold the reset button down for at least five seconds.",
    ),
]
PROSE = (
    "The harbour board met on the pier, which was hit by the winter storms. It has moved by"
    " several inches and the steps are no longer safe to use."
)


@pytest.mark.parametrize("padding", [0, 12])
def test_two_column_table_with_wrapped_cells_by_row(padding):
    phrases = [("Fault", 0, 0), ("Remedy", 300, 0)]
    for fault, remedy in WRAPPED_CELLS:
        top = max(top for *_, top in phrases) + 20 + padding
        phrases += wrap_column(fault, 0, top) + wrap_column(remedy, 300, top)
    assert [line["text"] for line in arrange_phrases(phrases)] == [text for text, *_ in phrases]


@pytest.mark.parametrize("is_prose_first", [False, True])
def test_prose_beside_list_by_column(is_prose_first):
    names = ["Opening Hours", "Monday", "Tuesday", "Friday", "Saturday", "Sunday"]
    sidebar = [(name, 300 * is_prose_first, 20 * index) for index, name in enumerate(names)]
    prose = wrap_column(PROSE, 300 * (not is_prose_first))
    phrases = prose + sidebar if is_prose_first else sidebar + prose
    assert [line["text"] for line in arrange_phrases(phrases)] == [text for text, *_ in phrases]


def test_amount_stays_beside_wrapped_description():
    phrases = [*wrap_column(PROSE, 0), ("18.40", 300, 0)]
    phrases += [*wrap_column(PROSE, 0, 140), ("24.95", 300, 140)]
    lines = [line["text"] for line in arrange_phrases(phrases) if "harbour" in line["text"]]
    assert [line.split()[-1] for line in lines] == ["18.40", "24.95"]
