"""Parses the LLM planner's final reply: the answer, and then its labelled lines of evidence."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from cvr_llm.citations import Citation, create_citation

# A label and the rest of its line, with optional Markdown and a narrow or wide colon.
_LABEL = re.compile(
    r"(?:#+ )?\**(explanation|source|confidence)s?[* ]*(?:[:\uff1a]|$)[* ]*(.*)", re.I
)
_ANSWER_LABEL = re.compile(r"^[*# ]*answer[* ]*[:\uff1a][* ]*", re.I)
_BOLD_LINE = re.compile(r"^\*\*([^*\n]+)\*\*(?=\n|$)")
_NUMBER = r"\d{1,9}(?:\.\d{1,20})?"
_QUOTE = re.compile(r'["\u201c](.+)["\u201d]')
_LOCATION = re.compile(r"[-* ]*(image|picture|page|time|box) ", re.I)


@dataclass
class FinalReply:
    """What the model states. Nothing in it has been verified."""

    answer: str
    explanation: str = ""
    citations: list[Citation] = field(default_factory=list)
    confidence: float | None = None


def parse_final_reply(text: str) -> FinalReply:
    """Split `text` into its parts. A line that is not valid evidence is kept as prose."""
    lines = text.splitlines()
    start = _find_evidence_start(lines)
    reply = FinalReply("".join(f"{line}\n" for line in lines[:start]))
    section = ""
    for line in lines[start:]:
        content = line
        if label := _LABEL.match(line.lstrip("- ")):
            section, content = label[1].lower(), label[2]
        if section == "source" and _LOCATION.match(content):
            reply.citations.append(_parse_citation(content))
        elif section == "confidence" and (probability := _parse_probability(content)) is not None:
            reply.confidence = probability
        elif section == "explanation":
            reply.explanation += f"{content}\n"
        elif label and not content:
            continue  # The heading of a list.
        elif reply.explanation:
            reply.explanation += f"{line}\n"
        else:
            reply.answer += f"{line}\n"
    reply.explanation = reply.explanation.strip()
    answer = _BOLD_LINE.sub(r"\1", reply.answer.strip())
    reply.answer = _ANSWER_LABEL.sub("", answer).strip() or reply.explanation
    return reply


def _find_evidence_start(lines: list[str]) -> int:
    """Return the index of the last explanation, or else of the first label, or else the end.

    A label in a code block or a list is part of the answer.
    """
    labels, is_code = {}, False
    for index, line in enumerate(lines):
        is_code ^= line.startswith("```")
        if not is_code and (label := _LABEL.match(line)):
            labels[index] = label[1].lower()
    explanations = [index for index, name in labels.items() if name == "explanation"]
    start = max(explanations, default=min(labels, default=len(lines)))
    while start - 1 in labels:
        start -= 1
    return start


def parse_json_reply(text: str) -> Any:
    """Return the JSON value that is all of `text`, or all of its first Markdown code block.

    Raises:
        ValueError: There is no such value.
    """
    try:
        return json.loads(text)
    except ValueError:
        if code_block := re.search(r"```(?:json)?(.*?)```", text, re.DOTALL):
            return json.loads(code_block[1])
        raise ValueError("expected only JSON") from None


def _parse_citation(line: str) -> Citation:
    quote = _QUOTE.search(line)
    location = _QUOTE.sub("", line).lower()
    image = re.search(r"(?:image|picture) (\d{1,9})", location)
    page = re.search(r"page (\d{1,9})", location)
    time = re.search(rf"time (?:(\d{{1,4}}):)?({_NUMBER})", location)
    box = re.search(r"box \[(.*?)\]", location)
    edges = [float(edge) for edge in re.findall(_NUMBER, box[1])] if box else []
    return create_citation(
        int(image[1]) if image else 1,
        page=int(page[1]) if page else None,
        time=60 * int(time[1] or 0) + float(time[2]) if time else None,
        box=edges if len(edges) == 4 else None,
        text=quote[1] if quote else None,
    )


def _parse_probability(line: str) -> float | None:
    match = re.fullmatch(rf"({_NUMBER}) ?(%?)[.* ]*(\(.*\))?", line.strip().replace(",", "."))
    probability = float(match[1]) / (100 if match[2] else 1) if match else None
    return probability if probability is not None and probability <= 1 else None
