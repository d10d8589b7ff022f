"""Prints a run of the reasoning graph: its steps, its streamed tokens and its answer."""

import sys
from contextlib import closing
from typing import Any

from cvr_llm.citations import format_citation
from cvr_llm.cli.console import (
    format_count,
    format_percent,
    print_stderr,
    print_stdout,
    sanitize_text,
)

_MAX_PRINTED_STEP_LENGTH = 400


def run_and_print_steps(graph: Any, inputs: dict[str, Any], context: Any) -> dict[str, Any]:
    """Run `graph` in one thread, print each step as it completes, and return the last state."""
    stream_modes = ["values", "messages"] if sys.stderr.isatty() else ["values"]
    events = graph.stream(inputs, {"thread_id": "chat"}, context=context, stream_mode=stream_modes)
    next(events)  # The first state precedes every node, so in a chat it has the previous trace.
    state, printed_count = {}, 0
    with closing(TokenLine()) as token_line:
        for mode, event in events:
            if mode == "messages":
                token_line.write(event[0].text)
                continue
            token_line.close()
            state = event
            for step in state["trace"][printed_count:]:
                if step["step"] != "answer":
                    _print_step(step["step"], step["text"])
            printed_count = len(state["trace"])
    return state


def print_answer(result: dict[str, Any], candidate_paths: list[str] | None) -> None:
    """Print the answer to stdout, and its evidence to stderr.

    Args:
        result: The graph's output.
        candidate_paths: The images of a `--pick`.
    """
    answer = result["answer"]
    if candidate_paths and result["choice"]:
        picked_paths = [candidate_paths[index] for index in result["choice"]]
        answer += f" ({', '.join(picked_paths)})"
    confidence = format_percent(result["confidence"])
    if confidence and not result["calibrated"]:
        confidence += " (uncalibrated)"
    print_stdout(f"Answer: {answer}")
    print_stdout(f"Confidence: {confidence or 'not measured'}")
    sys.stdout.flush()

    usage = result["usage"]
    print_stderr(f"Explanation: {result['explanation']}")
    for citation in result["citations"]:
        print_stderr(f"Source: {format_citation(citation)}")
    print_stderr(
        f"Usage: {format_count(usage['requests'], 'request')},"
        f" {usage['input_tokens']:,} input and {usage['output_tokens']:,} output tokens"
    )


class TokenLine:
    """A line of stderr to which a model's tokens are appended."""

    def __init__(self) -> None:
        self._is_open = False

    def write(self, token: str) -> None:
        if token:
            prefix = "" if self._is_open else f"{'reply':>14}  "
            print(prefix + sanitize_text(token), end="", file=sys.stderr, flush=True)
            self._is_open = True

    def close(self) -> None:
        if self._is_open:
            print(file=sys.stderr)
        self._is_open = False


def _print_step(name: str, text: str) -> None:
    if len(text) > _MAX_PRINTED_STEP_LENGTH:
        text = f"{text[:_MAX_PRINTED_STEP_LENGTH]}... (whole in --json and --report)"
    print_stderr(f"{name:>14}  {text}")
