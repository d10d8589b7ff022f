"""The `cvr eval` command."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from cvr_llm.cli import options
from cvr_llm.cli.console import format_count, print_stderr, print_stdout, print_table, show_progress
from cvr_llm.cli.help_panels import ModelOption, PaperOption, PerformanceOption
from cvr_llm.errors import InputError


def evaluate(
    target: Annotated[
        str | None, Argument(help="A benchmark, a file of samples, or a directory of classes.")
    ] = None,
    out: Annotated[Path | None, Option("--out", metavar="DIR", help="Output directory.")] = None,
    data: Annotated[str | None, Option("--data", metavar="DIR", help="Benchmark files.")] = None,
    split: Annotated[str | None, Option("--split", help="Default: the paper's split.")] = None,
    limit: Annotated[int | None, Option("--limit", help="Size of a seeded sample.")] = None,
    methods: Annotated[
        list[str] | None, Option("--method", help="Repeat to compare methods. Default: auto.")
    ] = None,
    baselines: Annotated[
        bool, Option("--baselines", help="Add the no-image and longest-option methods.")
    ] = False,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting of the graph.")
    ] = None,
    sweeps: Annotated[
        list[str] | None, Option("--sweep", metavar="NAME=A,B", help="Run with each value.")
    ] = None,
    predictions: Annotated[
        Path | None, Option("--predictions", metavar="FILE", help="Score these, without a model.")
    ] = None,
    rescore: Annotated[
        bool, Option("--rescore", help="Score the log in --out again, without a model.")
    ] = False,
    list_benchmarks: Annotated[
        bool, Option("--list", help="Print each benchmark's source and file layout.")
    ] = False,
    seed: options.Seed = 0,
    domain: options.Domain = None,
    model: options.Model = None,
    reasoner: options.Reasoner = None,
    captioner: options.Captioner = None,
    viewer: options.Viewer = None,
    clip: options.Clip = None,
    judge: Annotated[
        str | None, ModelOption("--judge", help="Grades open answers. Default: the reasoner.")
    ] = None,
    descriptions: options.Descriptions = None,
    supervised: Annotated[
        bool, PaperOption("--supervised", help="Test on 10%, with gold exemplars.")
    ] = False,
    exact: options.Exact = False,
    concurrency: Annotated[
        int | None, PerformanceOption("--concurrency", min=1, help="Default: 16 requests.")
    ] = None,
    ray: options.Ray = None,
    trace: options.Trace = False,
) -> None:
    """Evaluate methods on a benchmark or on your own data.

    Repeat the command to resume an interrupted run.
    """
    from cvr_llm.evals import runner
    from cvr_llm.evals.datasets.registry import get_benchmarks
    from cvr_llm.evals.plan import create_plan

    if list_benchmarks:
        for benchmark in get_benchmarks().values():
            print_stdout(f"{benchmark.name} ({benchmark.kind}; {', '.join(benchmark.splits)})")
            print_stdout(f"  {benchmark.download_help}")
        return
    if out is None or not (target or rescore):
        raise InputError("Expected a target and --out DIR. --list prints the benchmarks.")
    if concurrency:
        os.environ["CVR_CONCURRENCY"] = str(concurrency)
    fields = options.omit_unset(
        data=data, split=split, limit=limit, seed=seed, supervised=supervised
    )
    if rescore or not target:
        metrics = runner.rescore(out)
    elif predictions:
        metrics = runner.score_predictions(predictions, out, create_plan(target=target, **fields))
    else:
        settings = options.omit_unset(reasoner=reasoner, captioner=captioner, viewer=viewer)
        settings |= options.omit_unset(model=model, clip=clip, domain=domain, exact=exact)
        settings |= _parse_assignments(overrides)
        sweep = {name: values.split(",") for name, values in _parse_assignments(sweeps).items()}
        fields |= options.omit_unset(methods=methods, settings=settings, sweep=sweep)
        fields |= options.omit_unset(baselines=baselines, descriptions=descriptions, judge=judge)
        with show_progress() as update_progress:
            metrics = runner.evaluate(target, out, ray=ray, progress=update_progress, **fields)
    _print_metrics(metrics)
    print_stderr(f"Wrote {out / 'metrics.json'} and {out / 'report.html'}.")
    if not (rescore or predictions) and any(work["failed"] for work in metrics["work"].values()):
        raise Exit(1)


def _parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    values = {}
    for assignment in assignments or []:
        name, separator, value = assignment.partition("=")
        if not separator:
            raise InputError(f'Invalid setting "{assignment}": expected NAME=VALUE.')
        values[name.strip().replace("-", "_")] = value
    return values


def _print_metrics(metrics: dict[str, Any]) -> None:
    rows = []
    for section in ("methods", "answered_only", "differences"):
        for method, estimates in metrics[section].items():
            title = f"{method} (answered only)" if section == "answered_only" else method
            for metric, estimate in estimates.items():
                value = _format_metric(estimate["value"])
                bounds = f"{estimate['low']:.1f} to {estimate['high']:.1f}"
                chance = _format_metric(estimate.get("chance"))
                paper = _format_metric(metrics["paper"].get(method, {}).get(metric))
                rows.append([title, metric, value, bounds, estimate["n"], chance, paper])
    print_table(["method", "metric", "value", "95% interval", "n", "chance", "paper"], rows)
    if metrics["paper"]:
        print_stderr(metrics["protocol"])
    for method, work in metrics["work"].items():
        if tokens := work["tokens"]:
            requests = f"{format_count(work['requests'], 'request')}, " if work["requests"] else ""
            counts = f"{tokens['input']:,} input and {tokens['output']:,} output tokens"
            print_stderr(f"{method}: {requests}{counts}.")
        if error := next(iter(work["commonest_errors"]), None):
            print_stderr(f"{method}: {work['failed']} failed, {work['unparsed']} unparsed. {error}")


def _format_metric(percent: float | None) -> str:
    return "" if percent is None else f"{percent:.2f}"
