"""The `cvr judge` command."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from cvr_llm.cli import options
from cvr_llm.cli.console import print_stderr, print_stdout, print_table, show_progress
from cvr_llm.errors import InputError


def judge(
    a: Annotated[str, Argument(help="The first description or, with --log, method.")],
    b: Annotated[str, Argument(help="The second description or method.")],
    task: Annotated[
        str | None, Option("--task", "-q", help="The question that the descriptions are for.")
    ] = None,
    log: Annotated[Path | None, Option("--log", metavar="DIR", help="An eval's --out.")] = None,
    limit: Annotated[int | None, Option("--limit", min=1, help="Size of a seeded sample.")] = None,
    seed: options.Seed = 0,
    reasons: Annotated[bool, Option("--reasons/--no-reasons", help="Explain each verdict.")] = True,
    as_json: options.Json = False,
    model: options.Model = None,
    reasoner: options.Reasoner = None,
    exact: options.Exact = False,
    trace: options.Trace = False,
) -> None:
    """Judge which of two descriptions is better for a task.

    The method is CVR-LLM's Chain-of-Comparison.
    """
    from cvr_llm.agent.judge.state import JudgeSettings
    from cvr_llm.evals.comparison import compare_methods
    from cvr_llm.evals.log import RunLog
    from cvr_llm.graphs.judge import graph
    from cvr_llm.storage.atomic import write_atomically

    if (task is None) == (log is None):
        raise InputError("Expected --task with two descriptions, or --log with two methods.")
    models = options.omit_unset(model=model, reasoner=reasoner, exact=exact)
    settings = JudgeSettings(reasons=reasons, **models)
    if log is None:
        result = graph.invoke({"task": task, "a": a, "b": b}, context=settings)
    else:
        with show_progress() as update_progress:
            result = compare_methods(RunLog(log), a, b, settings, limit, seed, update_progress)
        with write_atomically(log / "judgements.json") as temp_path:
            temp_path.write_text(json.dumps({"format": 1} | result, indent=2))
        print_stderr(f"Wrote {log / 'judgements.json'}. Failed pairs: {result['failed']}.")
    if as_json:
        print(json.dumps(result))
    elif log:
        _print_verdict_rates(result)
    else:
        _print_comparisons(result)
    if result.get("failed"):
        raise Exit(1)


def _print_comparisons(result: dict[str, Any]) -> None:
    columns = ["step", "verdict", "reason"]
    print_table(columns, [[row[column] for column in columns] for row in result["comparisons"]])
    print_stdout(f"Verdict: {result['verdict']}")


def _print_verdict_rates(result: dict[str, Any]) -> None:
    rows = []
    for step, rates in result["table"].items():
        cells = ["{value:.1f} ({low:.0f} to {high:.0f})".format(**rate) for rate in rates.values()]
        rows.append([step, *cells])
    print_table(
        ["step", f"{result['a']} better", f"{result['b']} better", "equal", "inconsistent"], rows
    )
