"""Helpers for reading tool calls and their results."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from langchain_core.messages import ToolCall, ToolMessage

from cvr_llm.agent.reasoning.state import ToolRound, TraceStep
from cvr_llm.arrays import FloatArray
from cvr_llm.citations import Citation

RULES_AUTHOR = "rules"  # the `name` of a request that no model wrote
_UNTRACED_ARGUMENTS = ("image", "choices", "lettered", "phrases", "where", "description")
_SELF_EXPLANATORY_ARGUMENTS = ("question", "prompt", "thing", "query", "expression", "region")


def pair_results(rounds: Sequence[ToolRound]) -> list[tuple[ToolCall, ToolMessage]]:
    """Pair each call with its result by position, because some servers repeat call IDs."""
    return [
        pair
        for tool_round in rounds
        for pair in zip(tool_round["request"].tool_calls, tool_round["results"], strict=True)
    ]


def list_sources(rounds: Sequence[ToolRound]) -> list[Citation]:
    """Return every image, line of text and box that the tools returned, in order."""
    results = [result for tool_round in rounds for result in tool_round["results"]]
    return [source for result in results for source in _get_artifact(result).get("sources", [])]


def get_scores(result: ToolMessage) -> FloatArray:
    """Return the scores of a `match` call, or of a `look` call with choices."""
    return np.array(result.artifact["scores"])


def get_yes_logits(results: Sequence[ToolMessage]) -> FloatArray:
    """Return the log-odds of "Yes" for each of the `results` of yes/no `look` calls."""
    return np.array([yes - no for yes, no in map(get_scores, results)])


def build_trace_step(call: ToolCall, result: ToolMessage, image_count: int) -> TraceStep:
    """Summarize a call as "arguments -> result", with the boxes that it detected or cropped."""
    image = str(call["args"].get("image", ""))
    arguments = [f"[{image}]"] if image and image_count > 1 else []
    for name, value in call["args"].items():
        if name not in _UNTRACED_ARGUMENTS and value not in (None, "", []):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            arguments.append(text if name in _SELF_EXPLANATORY_ARGUMENTS else f"{name}={text}")
    text = " / ".join(result.text.splitlines())
    if arguments:
        arguments_line = " ".join(" ".join(arguments).split())
        text = f"{arguments_line} -> {text}"

    step = TraceStep(step=call["name"], text=text)
    # The report draws these boxes on an input's thumbnail, which shows no other page or time.
    is_thumbnail = not any(call["args"].get(name) for name in ("page", "pages", "time"))
    if result.status == "success" and image.isdecimal() and is_thumbnail:
        detected_boxes = _get_artifact(result).get("boxes")
        region = call["args"].get("region")
        if boxes := detected_boxes or ([region] if region else []):
            step["picture"], step["boxes"] = int(image) - 1, boxes
    return step


def _get_artifact(result: ToolMessage) -> dict[str, Any]:
    """A user's tool may return no artifact, or one of any type."""
    return result.artifact if isinstance(result.artifact, dict) else {}
