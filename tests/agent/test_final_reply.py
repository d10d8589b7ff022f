"""The parser of the LLM planner's final reply, and the verification of its citations."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.agent.reasoning.auto.evidence import verify_citation
from cvr_llm.agent.reasoning.auto.final_reply import FinalReply, parse_final_reply
from cvr_llm.citations import create_citation as cite
from cvr_llm.citations import format_citation

BOX = [0.1, 0.1, 0.5, 0.2]
SOURCES = [
    cite(1, page=1),
    cite(1, page=9, box=BOX, text="Total: 132.50"),
    cite(2, time=3.25),
    cite(3, box=BOX),
]
citations = st.builds(
    cite,
    st.integers(1, 64),
    page=st.none() | st.integers(1, 1000),
    time=st.none() | st.integers(0, 7200).map(lambda quarters: quarters / 4),
    box=st.none() | st.lists(st.integers(0, 100).map(lambda n: n / 100), min_size=4, max_size=4),
    text=st.none() | st.sampled_from(["32 amps", "see page 3, image 2", 'a 3" nail']),
)


@given(st.lists(citations, max_size=3), st.integers(0, 100))
def test_reply_round_trip(expected_citations, percent):
    sources = [f"Source: {format_citation(citation)}" for citation in expected_citations]
    lines = ["Two.\n\nOr three.", "Explanation: Seen.", *sources, f"Confidence: {percent}%"]
    expected = FinalReply("Two.\n\nOr three.", "Seen.", expected_citations, percent / 100)
    assert parse_final_reply("\n".join(lines)) == expected


@given(st.lists(st.sampled_from(["Source:", "Confidence:", "**", "\n", " 7", " image", '"'])))
def test_any_reply_parses(parts):
    confidence = parse_final_reply("".join(parts)).confidence
    assert confidence is None or 0 <= confidence <= 1


def test_markdown_labels():
    text = "**Answer:** B\n\n**Explanation:** Red.\n**Sources:**\n- Image 2\n- **Confidence**: 0.8"
    assert parse_final_reply(text) == FinalReply("B", "Red.", [cite(2)], 0.8)


def test_label_variants():
    text = (
        "**Answer: 32**\n## Explanation\nSeen.\n"
        "Source\uff1aimage 1, time 1:30\nConfidence: 0,9 (clear)"
    )
    assert parse_final_reply(text) == FinalReply("32", "Seen.", [cite(1, time=90)], 0.9)


@pytest.mark.parametrize(
    "text",
    [
        "Sales rose.\nSource: Reuters\nIn millions",
        "1. A typo\n   - Explanation: one\n2. A gap\n   - Explanation: two",
        "```yaml\nconfidence: 0.5\n```",
    ],
)
def test_transcribed_label_stays_in_answer(text):
    assert parse_final_reply(text) == FinalReply(text)


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        (cite(1, page=2, text="TOTAL 132.50"), SOURCES[1]),
        (cite(1, page=9, text="32.50"), cite(1, page=9)),
        (cite(1, page=2), None),
        (cite(4), None),
        (cite(2, time=3), cite(2, time=3.25)),
        (cite(2, time=9), None),
        (cite(3, page=1, time=0, box=[0.1, 0.1, 0.45, 0.2]), SOURCES[3]),
        (cite(3, box=[0.6, 0.6, 0.9, 0.9]), cite(3)),
    ],
)
def test_verify_citation(claim, expected):
    assert verify_citation(claim, SOURCES) == expected
