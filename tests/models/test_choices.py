import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.models.remote.choices import parse_choices

ANIMALS = ("dog", "cat", "black cat", "horse")
NUMBERS = [str(number) for number in range(1, 13)]
ANSWER_TEMPLATES = st.sampled_from(
    ["{}", "**{}**", "({})", "Option {}.", "My answer is {}.", "Hmm.\nFinal answer: \\boxed{{{}}}"]
)
TWO_LETTERS = st.lists(st.sampled_from("ABCDabcd"), min_size=2, max_size=2, unique_by=str.lower)
LABELS = st.lists(st.from_regex(r"[a-z]{2,5}q(,? [a-z]{2,5}z)?", fullmatch=True), unique=True)


@pytest.mark.parametrize(
    "reply",
    [
        "ANSWER: $B$",
        "My answer is b",
        "Based on it, the answer is (B)",
        "B. A is a distractor",
        "B) cat",
        "<answer>B</answer>",
        "The best option is B, not A.",
        "It is not a dog, so the answer is B as it purrs.",
        "Cat.",
        "The answer is: cat",
        "The answer is B because it is no dog.",
        "**Answer: B** ... the answer is clear",
        "**Answer: B**\n\nA small pet sits there, so the answer is clear.",
        "It cannot be A, and C does not fit.\nAnswer: B",
        '```json\n{"answer": "B"}\n```',
        '{"reason": "Not A", "answer": "B. cat"}',
    ],
)
def test_parse_unambiguous_reply(reply):
    assert parse_choices(reply, "ABCD", 1, ANIMALS) == [1]


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "AB",
        "A or B",
        "A, B",
        "A cat is shown.",
        "The answer is A cat.",
        "(A) and (B) both fit",
        "Option (A) is wrong, so B.",
        "(A) is not it.",
        "It is not (A). It is a cat.",
        "The answer is A. Correction: B",
        "The answer is A. Actually, I cannot tell.",
        "The answer is B. Then again, A is better.",
        "I don't think the answer is A.",
        "Some say the answer is A, but it is the second.",
        "Answer: A\nSorry, I meant the second.",
        "A.I. cannot see this.",
        "A. cat",
        "A. dog\nB. cat",
        '{"answer": ["A", "B"]}',
        '{"answer": "A"} {"answer": "B"}',
        '{"answer": null}',
    ],
)
def test_parse_ambiguous_reply(reply):
    assert parse_choices(reply, "ABCD", 1, ANIMALS) == []


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Yes, it shows a notice.", [0]),
        ("Yes, there is no doubt.", [0]),
        ("No, it is not the same.", [1]),
        ("I have no way to tell.", []),
        ("No idea.", []),
        ("Yes and no.", []),
    ],
)
def test_parse_yes_no(reply, expected):
    assert parse_choices(reply, ["Yes", "No"], 1) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("B. Maybe", [1]),
        ("**(b) maybe.**", [1]),
        ("B - Maybe", [1]),
        ('{"answer": "B. Maybe"}', [1]),
        ("E. Both A and C", [4]),
        ("D. -5", [3]),
        ("C. -5", []),
        ("A. Maybe", []),
    ],
)
def test_parse_candidate_with_its_option(reply, expected):
    assert parse_choices(reply, "ABCDE", 1, ["Yes", "Maybe", "5", "-5", "Both A and C"]) == expected


@pytest.mark.parametrize(
    ("reply", "candidates", "expected"),
    [
        ("Answer: 12, 1 and 3", NUMBERS, [11, 0, 2]),
        ("1. Picture 7\n2. Picture 4", NUMBERS, [6, 3]),
        ("[2, 5, 6]", NUMBERS, [1, 4, 5]),
        ('{"answer": ["A*", "A"]}', ["A*", "A", "B"], [0, 1]),
        ("1, 2, 3, 4", NUMBERS, []),
        ("1, 2 or 3", NUMBERS, []),
        ("Not these: 1, 2, 3", NUMBERS, []),
        ("Here they are:\n1. Black cat\n2. walrus\n3. cat", ANIMALS, [2, 1]),
        ("1. A dog of some kind\n2. cat", ANIMALS, []),
        ("Sorry, I can't identify the dog here.", ANIMALS, []),
        ('{"answer": ["walrus", "Cat", "dog", "cat", "horse", "black cat"]}', ANIMALS, [1, 0, 3]),
    ],
)
def test_parse_list(reply, candidates, expected):
    assert parse_choices(reply, candidates, 3) == expected


@given(
    ANSWER_TEMPLATES, TWO_LETTERS, st.sampled_from([" Correction: {}", "\nAnswer: {}", " Or {}?"])
)
def test_parse_answer_with_retraction(template, letters, retraction):
    reply = template.format(letters[0])
    assert parse_choices(reply, "ABCD", 1) == ["abcd".index(letters[0].lower())]
    last = ["abcd".index(letters[1].lower())]
    assert parse_choices(reply + retraction.format(letters[1]), "ABCD", 1) in ([], last)


@given(LABELS.filter(lambda labels: len(labels) > 1), st.sampled_from(["{}", "- {}", "1. **{}**"]))
def test_parse_list_round_trip(labels, item_template):
    reply = "\n".join(item_template.format(label.title()) for label in reversed(labels))
    assert parse_choices(reply, labels, len(labels)) == list(range(len(labels)))[::-1]


@given(st.lists(st.text(min_size=1), min_size=1, unique=True), st.data())
def test_parse_json_round_trip(candidates, data):
    chosen = data.draw(st.lists(st.sampled_from(range(len(candidates))), min_size=1, unique=True))
    reply = json.dumps({"answer": [candidates[index] for index in chosen]})
    assert parse_choices(reply, candidates, len(chosen)) == chosen


@given(
    st.text('ABC12 ,.(){}":*answer\n'), st.lists(st.text(min_size=1), min_size=1), st.integers(1, 3)
)
def test_parse_arbitrary_text_gives_valid_indices(reply, candidates, count):
    indices = parse_choices(reply, candidates, count)
    assert len(set(indices)) == len(indices) <= count
    assert set(indices) <= set(range(len(candidates)))
