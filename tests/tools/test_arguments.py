"""The parsers of tool arguments: arithmetic expressions and page ranges."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.errors import InputError
from cvr_llm.tools.evaluate_expression import evaluate_expression
from cvr_llm.tools.read import parse_page_ranges


def calculate(expression):
    return evaluate_expression.invoke({"expression": expression})


@given(*[st.decimals(-1000, 1000, places=2)] * 3)
def test_expression_is_exact(a, b, c):
    expected = Fraction(a) - Fraction(b) * max(Fraction(c), 1) / 4
    assert Fraction(calculate(f"{a} - {b} * max({c}, 1) / 4")) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [("0.1 + 0.2", "0.3"), ("50 * 2", "100"), ("round(mean(1, 2, 2), 2)", "1.67")],
)
def test_expression_format(expression, expected):
    assert calculate(expression) == expected


@pytest.mark.parametrize(
    "expression", ["open('x')", "(1).real", "1,234", "2 ^ 3", "min()", "True", "-" * 1999 + "x", ""]
)
def test_invalid_expression(expression):
    assert calculate(expression).startswith("Invalid expression")


@pytest.mark.parametrize("expression", ["1 / 0", "9 ** 9 ** 9", "sqrt(-1)", "1e999"])
def test_undefined_expression(expression):
    assert calculate(expression).endswith("is undefined or too large.")


@given(st.lists(st.tuples(st.integers(1, 70), st.integers(0, 99)), min_size=1))
def test_page_ranges(ranges):
    text = ", ".join(f"{first}-{first + extra}" if extra else str(first) for first, extra in ranges)
    expected = [n for n in range(1, 71) if any(0 <= n - first <= extra for first, extra in ranges)]
    assert parse_page_ranges(text, 70) == expected


@pytest.mark.parametrize("text", ["0", "71", "3-2", "one", "1,,2"])
def test_invalid_page_ranges(text):
    with pytest.raises(InputError, match="within 1-70"):
        parse_page_ranges(text, 70)
