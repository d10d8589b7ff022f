"""The `cvr ask` command."""

import json
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cvr_llm.cli import options
from cvr_llm.cli.answer_output import print_answer, run_and_print_steps
from cvr_llm.cli.console import print_stderr
from cvr_llm.cli.each import ask_each
from cvr_llm.cli.help_panels import ModelOption, OutputOption, PaperOption
from cvr_llm.cli.input_paths import SAMPLES, expand_input_paths
from cvr_llm.errors import InputError, ModelError

_RESULT_KEYS = (
    "answer",
    "choice",
    "confidence",
    "calibrated",
    "explanation",
    "citations",
    "usage",
    "descriptions",
    "trace",
)


def ask(
    images: Annotated[
        list[str],
        Argument(help=f"Images, PDFs or videos, or sample:NAME for one of {', '.join(SAMPLES)}."),
    ],
    questions: Annotated[
        list[str] | None, Option("--question", "-q", help="The question. Repeatable with --each.")
    ] = None,
    choices: Annotated[
        list[str] | None, Option("--option", "-o", help="An answer to choose from. Repeat it.")
    ] = None,
    pick: Annotated[int | None, Option("--pick", metavar="K", help="Pick K of the images.")] = None,
    each: Annotated[
        bool, Option("--each", help="Ask about each file separately. Accepts directories.")
    ] = False,
    chat: Annotated[
        bool, Option("--chat", help="Read follow-up questions from stdin, until an empty line.")
    ] = False,
    out: options.Out = None,
    xmp: Annotated[
        bool, OutputOption("--xmp", help="With --each, write captions to XMP sidecars.")
    ] = False,
    as_json: options.Json = False,
    report: options.Report = None,
    trace: options.Trace = False,
    model: options.Model = None,
    reasoner: options.Reasoner = None,
    captioner: options.Captioner = None,
    viewer: options.Viewer = None,
    clip: options.Clip = None,
    encoder: options.Encoder = None,
    system_prompt: Annotated[
        str | None,
        ModelOption("--system-prompt", help="Instructions for a model that calls tools."),
    ] = None,
    max_steps: Annotated[
        int | None, ModelOption("--max-steps", help="That model's maximum turns. Default: 8.")
    ] = None,
    method: Annotated[
        str | None,
        PaperOption(
            "--method", help="auto (default), paper, caid, icl, base, viewer, clip or no-image."
        ),
    ] = None,
    rounds: Annotated[
        int | None, PaperOption("--rounds", help="Rounds of questioning. Default: 1.")
    ] = None,
    pool: Annotated[str | None, PaperOption("--pool", help="The exemplar pool to use.")] = None,
    k: Annotated[int | None, PaperOption("--k", help="Exemplars to retrieve. Default: 4.")] = None,
    alpha: Annotated[
        float | None, PaperOption("--alpha", help="Weight of the multimodal score. Default: 1.")
    ] = None,
    retrieval: Annotated[
        str | None, PaperOption("--retrieval", help="hybrid (default), text, multimodal or random.")
    ] = None,
    exact: options.Exact = False,
    ray: options.Ray = None,
) -> None:
    """Answer a question about images, documents or videos.

    The steps and the evidence go to stderr, and the answer to stdout.
    """
    if not (questions or chat):
        raise InputError('Give the question with -q, as in: cvr ask cat.jpg -q "What is this?"')
    if choices and len(choices) == 1:
        raise InputError("Give at least two options, each after its own -o, as in: -o tea -o milk")
    images = expand_input_paths(images)
    questions = questions or []
    if (choices or pick or each) and not questions:
        raise InputError("--option, --pick and --each require a question: give it with -q.")
    if each and (conflicts := options.omit_unset(chat=chat, pick=pick, report=report)):
        raise InputError(f"--{min(conflicts)} does not go with --each: leave out one of them.")
    if len(questions) > 1 and not each:
        raise InputError(f"Expected one question, got {len(questions)}: add --each for several.")
    if xmp and not each:
        raise InputError("--xmp writes a caption for each file: add --each.")
    if (out or ray) and not each:
        raise InputError("--out and --ray are for a table with a row for each file: add --each.")

    if method in (None, "auto", "viewer") and not (captioner or ray):
        _preload_viewer(viewer or model, exact)
    settings = options.omit_unset(reasoner=reasoner, captioner=captioner, viewer=viewer, clip=clip)
    settings |= options.omit_unset(encoder=encoder, method=method, rounds=rounds, pool=pool)
    settings |= options.omit_unset(k=k, alpha=alpha, retrieval=retrieval, exact=exact, ray=ray)
    settings |= options.omit_unset(model=model, system_prompt=system_prompt, max_steps=max_steps)
    if each:
        inputs = options.omit_unset(paths=images, questions=questions, options=choices, out=out)
        ask_each(inputs, settings, as_json, xmp)
    else:
        first_turn = [{"question": text, "options": choices, "pick": pick} for text in questions]
        turns = chain(first_turn, _read_follow_ups() if chat else [])
        _answer_turns(images, turns, settings, chat, as_json, report)


def _preload_viewer(viewer: str | None, exact: bool) -> None:
    """Load the viewer in the background, to overlap with the equally slow import of LangGraph."""
    from cvr_llm import config
    from cvr_llm.models import registry

    registry.preload_chat_model(viewer or config.get_default_model("viewer"), exact)


def _read_follow_ups() -> Iterator[dict[str, Any]]:
    """Yield a graph input for each line of stdin, until an empty line, "exit" or "quit"."""
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline().strip()
        if line.lower() in ("", "exit", "quit"):
            return
        yield {"question": line}


def _answer_turns(
    images: list[str],
    turns: Iterable[dict[str, Any]],
    settings: dict[str, Any],
    is_chat: bool,
    as_json: bool,
    report_path: Path | None,
) -> None:
    """Answer each turn in one thread, and rewrite the report after each answer."""
    from langgraph.checkpoint.memory import InMemorySaver

    from cvr_llm.agent.reasoning.settings import ReasoningSettings
    from cvr_llm.graphs.reasoning import builder
    from cvr_llm.storage.atomic import check_writable

    context = ReasoningSettings(**settings)
    graph = builder.compile(InMemorySaver() if is_chat else None)
    if report_path:
        check_writable(report_path, ".html")
    cards = []
    for turn in turns:
        try:
            state = run_and_print_steps(graph, {"images": images} | turn, context)
        except ModelError as error:
            if not is_chat:
                raise
            print_stderr(f"Error: {error}")
            continue
        result = {key: state[key] for key in _RESULT_KEYS}
        if as_json:
            print(json.dumps(result), flush=True)
        else:
            print_answer(result, images if turn.get("pick") else None)
        if report_path:
            from cvr_llm.servers.reports.report import QuestionCard, write_report

            del result["choice"]
            question, choices = turn["question"], turn.get("options") or []
            cards.append(QuestionCard(question=question, images=images, options=choices, **result))
            write_report(report_path, "cvr ask", questions=cards)
