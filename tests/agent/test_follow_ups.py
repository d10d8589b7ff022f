import io
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.agent.reasoning.follow_ups import is_valid_rewrite

PREVIOUS_TURN = "What is the man holding? An umbrella."


@pytest.mark.parametrize(
    ("question", "rewrite", "expected"),
    [
        ("And what colour is it?", "What colour is the umbrella?", True),
        ("What about the woman?", "What is the woman holding?", True),
        ("Is it open?", "Is the man holding an umbrella?", False),  # another question
        ("Where was this taken?", "Where was the picture taken?", False),  # mere rewording
        ("Is it red or blue?", "Is it red?", False),
        ("Why?", "What is the man holding?", False),
        ("Why?", "", False),
    ],
)
def test_is_valid_rewrite(question, rewrite, expected):
    assert is_valid_rewrite(rewrite, question, PREVIOUS_TURN) == expected


@given(st.text(), st.text())
def test_empty_context_rejects_any_rewrite(rewrite, question):
    assert not is_valid_rewrite(rewrite, question, "")


def test_chat_rewrites_only_dependent_questions(cvr, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("And what colour is it?\nIs there a fork?\n"))
    result = cvr("ask", "sample:coffee", "-q", "Where is the spoon?", "--chat", "--json")
    _, colour, fork = (json.loads(line)["trace"] for line in result.out.splitlines())
    assert colour[0] == {"step": "follow-up", "text": "What colour is the spoon?"}
    assert "spoon" in colour[-1]["text"]
    assert fork[0]["text"].startswith("Is there a fork?")
