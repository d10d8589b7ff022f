"""Multiple choice without logprobs: the JSON schema to request, and a parser for the reply.

Many servers ignore the schema, so the parser also reads free text. It never guesses: an
ambiguous reply selects nothing.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

# OpenAI's limits for structured output.
_MAX_ENUM_VALUES = 1000
_MAX_ENUM_CHARACTERS = 15_000

# Markdown, LaTeX, answer tags, and the first word of "option B" or "picture 7".
_MARKUP = r"[*$`]|\\boxed|\\text|</?answer>|\b(option|pictures?|images?|description) (?=\(?\w\d?\b)"
# "answer:", "answer is", "best option is".
_ANSWER_PREFIX = r"\b(?:answers?|(?:best|correct) (?:option|choice))(?: is| are| ?:):?"
# What may follow an answer: the end, punctuation, "because", or the ") " of "b) cat".
_ANSWER_END = r"""(?=[)\]}"']*($|\n|[.,;:!](?!\w)| ([-.—…(]|because|since|as\b))|\) (?!is|was))"""
# Between a candidate and its option. A minus sign belongs to the option.
_OPTION_SEPARATOR = r"""(?:\W{0,3}\s+[("']?|[.:)])"""
# What may precede and follow a list item: a bullet, a number, a separator or a line boundary.
_ITEM_START = rf"""(?:^(?:-|\d+[.)]) |^|[,;:\[]|\band|{_ANSWER_PREFIX})[ "']*"""
_ITEM_END = r"""(?=[.\]"' ]*(?:$|[,;]|and |because))"""
# Clauses that mention a candidate without selecting it: "because ...", "not a", "a is wrong".
_EXPLANATION = r"\b(because|since)\b[^.\n]*|\bnot \(?\w\b|\w\)? is (wrong|incorrect|a distractor)"
# "a", "i" and "no" as English words and not as candidates: "a cat", "no doubt".
_ORDINARY_WORD = r"\b(a|i|no) (?!(is|was|fits|seems|would)\b)(?=[a-z])"
# Words with which a reply withdraws or doubts its answer.
_RETRACTION = (
    r"^\W*but\b|\b(correction|actually|wait|instead|wrong|incorrect|mistake|maybe|meant)\b"
)
_NEGATION = rf"{_RETRACTION}|\b(not?|never|neither|if|whether|cannot)\b|n't"


def build_choice_schema(candidates: Sequence[str], count: int) -> dict[str, Any]:
    """Return the JSON Schema of `{"answer": candidate}`, or for a list if `count` > 1."""
    values = list(dict.fromkeys(candidates))
    answer: dict[str, Any] = {"type": "string"}
    if len(values) <= _MAX_ENUM_VALUES and sum(map(len, values)) <= _MAX_ENUM_CHARACTERS:
        answer["enum"] = values
    if count != 1:
        answer = {"type": "array", "items": answer, "description": f"The best {count}, best first."}
    return {
        "title": "choice",
        "type": "object",
        "properties": {"answer": answer},
        "required": ["answer"],
        "additionalProperties": False,
    }


def parse_choices(
    reply: str, candidates: Sequence[str], count: int, option_texts: Sequence[str] = ()
) -> list[int]:
    """Return the indices of the candidates that `reply` selects, best first, or [] if ambiguous.

    Args:
        reply: JSON or free text.
        candidates: The valid answers, such as "A" and "B".
        count: The maximum number of candidates to select.
        option_texts: An alternative spelling of each candidate, such as "dog" and "cat".
    """
    index_by_name = {
        _normalize(name) or name: index
        for names in (option_texts, candidates)
        for index, name in enumerate(names)
    }
    longest_first = sorted(map(re.escape, index_by_name), key=len, reverse=True)
    name_pattern = rf"(?<![\w'])({'|'.join(longest_first)})(?![\w'])"

    if (answers := _parse_json_answers(reply)) is not None:
        if len(answers) <= count and set(answers) <= set(candidates):
            return [candidates.index(answer) for answer in answers]
        # The server did not enforce the schema: parse the recognizable answers as free text.
        normalized = dict.fromkeys(map(_normalize, answers))
        recognized = [answer for answer in normalized if re.search(name_pattern, answer)]
        reply = "\n".join(recognized[:count] if count > 1 else recognized)

    # An option that follows its candidate, as in "B. Maybe", is no retraction or second choice.
    for index, (candidate, option) in enumerate(zip(candidates, option_texts, strict=False)):
        parts = (re.escape(_normalize(text)) for text in (candidate, option))
        if re.fullmatch(rf"\W*{_OPTION_SEPARATOR.join(parts)}\W*", _normalize(reply)):
            return [index]

    extract_names = _extract_single_name if count == 1 else _extract_listed_names
    names, remainder = extract_names(_normalize(reply), name_pattern)
    selected = list(dict.fromkeys(index_by_name[name] for name in names))
    mentioned = {index_by_name[name] for name in re.findall(name_pattern, remainder)}
    if mentioned - set(selected) or len(selected) > count or re.search(_RETRACTION, remainder):
        return []
    return selected


def _parse_json_answers(reply: str) -> list[str] | None:
    """Return the distinct values of "answer" in the reply's JSON object, if it has one."""
    try:
        answer = json.loads(reply[reply.index("{") : reply.rindex("}") + 1])["answer"]
        return list(dict.fromkeys(map(str, answer if isinstance(answer, list) else [answer])))
    except ValueError, KeyError, RecursionError:
        return None


def _extract_single_name(reply: str, name_pattern: str) -> tuple[list[str], str]:
    """Return the name at the start or after an answer prefix, and text that may contradict it."""
    match = re.search(rf"""(?:^|{_ANSWER_PREFIX})[\s(\[{{"']*{name_pattern}{_ANSWER_END}""", reply)
    if not match:
        return [], ""
    preceding_clause = re.split(r"[.\n]|, so ", reply[: match.start()])[-1]
    if re.search(_NEGATION, preceding_clause):
        return [], ""
    return [match[1]], re.sub(f"{_EXPLANATION}|{_ORDINARY_WORD}", "", reply[match.end() :])


def _extract_listed_names(reply: str, name_pattern: str) -> tuple[list[str], str]:
    """Return the names that are whole list items, and the text between them."""
    parts = re.split(_ITEM_START + name_pattern + _ITEM_END, reply, flags=re.MULTILINE)
    names = parts[1::2]
    remainder = " ".join(parts[::2])
    if re.search(_NEGATION, remainder):
        return [], remainder
    return names, remainder


def _normalize(text: str) -> str:
    return re.sub(_MARKUP, "", text.casefold().replace("\u2019", "'")).strip(" \n.\"'")
