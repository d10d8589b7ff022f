"""Run an evaluation, rescore its log, or score predictions from another program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from cvr_llm.errors import InputError
from cvr_llm.evals.datasets.registry import load_task
from cvr_llm.evals.log import RunLog, SampleResult
from cvr_llm.evals.plan import Plan, create_plan
from cvr_llm.evals.predictions import read_predictions
from cvr_llm.evals.provenance import build_identity, build_metadata
from cvr_llm.evals.results import write_results
from cvr_llm.evals.task import SolverContext, Task
from cvr_llm.models.settings import RunSettings
from cvr_llm.paths import expand_user
from cvr_llm.progress import TaskProgressCallback


def evaluate(
    target: str | Path,
    out: str | Path,
    *,
    data: str | Path | None = None,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    methods: Sequence[str] = (),
    baselines: bool = False,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    settings: Mapping[str, Any] | None = None,
    descriptions: str | Path | None = None,
    supervised: bool = False,
    judge: Any = None,
    ray: str | None = None,
    progress: TaskProgressCallback = lambda *_: None,
) -> dict[str, Any]:
    """Evaluate methods on a benchmark or on your own data, or resume such a run.

    Args:
        target: A benchmark name, a JSON Lines file of items, tags or captions, or a directory
            with one subdirectory per class.
        out: The output directory. Repeat a call with the same one to resume it.
        data: The directory of a named benchmark's official files.
        split: The split to evaluate. Defaults to the one that the paper reports.
        limit: Evaluate a seeded sample of this many examples.
        seed: Seeds the sampling, the supervised split and the order of options.
        methods: The methods to compare. Defaults to `auto`.
        baselines: Add the `no-image` and `longest-option` methods. Questions only.
        sweep: Values by setting name. Each method runs with every combination.
        settings: Settings of the graph, such as `{"reasoner": "openai:NAME"}`.
        descriptions: A JSON file of descriptions for each label. Classification only.
        supervised: Test on 10% of the items, with gold exemplars from 80%. Questions only.
        judge: The model that grades open answers, as a name or a LangChain chat model. Defaults
            to the reasoner.
        ray: The address of a Ray cluster to distribute the work over.
        progress: Called with a stage name, the completed count and the total count.

    Returns:
        The contents of metrics.json. `["methods"][method][metric]` has `value`, `low` and `high`
        (a 95% interval), and `chance`, all in percent, and the sample size `n`.

    Raises:
        InputError: An argument is invalid, or `out` has a run with other settings or data.
        FatalError: The run cannot continue, for example after an invalid API key.
    """
    plan = create_plan(
        target=expand_user(target),
        data=data and expand_user(data),
        split=split,
        limit=limit,
        seed=seed,
        methods=methods,
        baselines=baselines,
        sweep=sweep or {},
        settings=settings or {},
        descriptions=descriptions and expand_user(descriptions),
        supervised=supervised,
        judge=judge,
    )
    log = RunLog(expand_user(out))
    task, full_dataset = _load_test_task(plan, log)
    variants = _create_variants(plan, task)
    for graph_settings in variants.values():
        if graph_settings:
            graph_settings.validate_models()
    with log.open_run(build_identity(plan, task, variants), build_metadata()):
        previous = log.read_results()
        for variant, graph_settings in variants.items():
            completed_ids = {r.id for r in previous[variant].values() if not r.is_failed}
            if getattr(graph_settings, "tools", None):
                completed_ids = set()  # No identity covers a tool's code and state.
            context = SolverContext(
                variant, completed_ids, plan, full_dataset, log.directory, progress, ray
            )
            for result in task.solver.solve(task.dataset, graph_settings, context):
                log.append_result(result)
        # Sort the log, and drop the lines that a retry has superseded.
        results = log.read_results()
        rows = product(variants, task.dataset.samples)
        log.replace_results(results[variant][sample.id] for variant, sample in rows)
        return write_results(log, task)


def rescore(out: str | Path) -> dict[str, Any]:
    """Score the completed run in `out` again, without a model, and return its metrics."""
    log = RunLog(expand_user(out))
    header = log.read_header()
    plan = Plan(**header["plan"])
    task, _ = _load_test_task(plan, log)
    if task.dataset.compute_fingerprint() != header["contents"]["items"]:
        raise InputError(f"The samples of {plan.target} have changed since this run: run it again.")
    results = log.read_results()
    rows = product(header["settings"], task.dataset.samples)
    if missing_count := sum(sample.id not in results[variant] for variant, sample in rows):
        raise InputError(f"{missing_count} samples have no result: repeat the run's command first.")
    return write_results(log, task)


def score_predictions(predictions: Path, out: str | Path, plan: Plan) -> dict[str, Any]:
    """Score a file of predictions from another program, and return the metrics.

    Args:
        predictions: The file. A sample that it omits counts as failed.
        out: The output directory.
        plan: Selects the target and its test set.
    """
    log, variant = RunLog(expand_user(out)), predictions.stem
    task, _ = _load_test_task(plan, log)
    results = read_predictions(predictions, task)
    with log.open_run(build_identity(plan, task, {variant: None}), build_metadata()):
        log.replace_results(
            results.get(sample.id)
            or SampleResult(method=variant, id=sample.id, error="No prediction was given.")
            for sample in task.dataset.samples
        )
        return write_results(log, task)


def _load_test_task(plan: Plan, log: RunLog) -> tuple[Task[Any], Any]:
    """Return the task with its dataset reduced to the test set, and the full dataset."""
    is_class_directory = not plan.data and Path(plan.target).is_dir()
    if is_class_directory and log.directory.resolve().is_relative_to(plan.target):
        raise InputError(f"--out {log.directory} is inside {plan.target}, so it would be a class.")
    task = load_task(plan.target, log.directory / "pictures", plan.data, plan.split, plan.seed)
    return replace(task, dataset=task.dataset.select_test_set(plan)), task.dataset


def _create_variants(plan: Plan, task: Task[Any]) -> dict[str, RunSettings | None]:
    """Return the graph settings for each method and sweep point, by a name like "icl k=2"."""
    solver = task.solver
    if plan.baselines and not solver.baseline_methods:
        raise InputError(f"--baselines is for questions, and {task.name} has none.")
    if plan.supervised and not solver.supports_supervised:
        raise InputError(f"--supervised is for questions, and {task.name} has none.")
    if "method" in plan.sweep | plan.settings:
        raise InputError('"method" is not valid in --set or --sweep: repeat --method instead.')
    methods = list(plan.methods or ["auto"])
    if plan.baselines:
        methods += solver.baseline_methods
    variants = {}
    for method in methods:
        if method not in solver.methods:
            expected = ", ".join(solver.methods)
            raise InputError(f'{task.name} has no method "{method}": expected one of {expected}.')
        for values in product(*plan.sweep.values()):
            swept = dict(zip(plan.sweep, values, strict=True))
            graph_settings = solver.create_settings(plan, method, plan.settings | swept)
            suffix = "".join(f" {name}={value}" for name, value in swept.items())
            variants[method + suffix if graph_settings else method] = graph_settings
    return variants
