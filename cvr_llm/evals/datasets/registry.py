"""The registry of named benchmarks, and the loading of any evaluation target."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cvr_llm.errors import InputError, summarize_error
from cvr_llm.evals.datasets import custom
from cvr_llm.evals.datasets.benchmark import Benchmark, LoadRequest
from cvr_llm.evals.task import Task

# Modules of this package that define a list named BENCHMARKS.
BENCHMARK_MODULES = ["winogavil", "winoground", "whoops", "vcr", "nyccc", "m3cot", "gpt4vis"]


def get_benchmarks() -> dict[str, Benchmark]:
    """Return the registered benchmarks by name."""
    modules = [import_module(f"cvr_llm.evals.datasets.{name}") for name in BENCHMARK_MODULES]
    return {benchmark.name: benchmark for module in modules for benchmark in module.BENCHMARKS}


def load_task(
    target: str,
    image_directory: Path,
    data: str | Path | None = None,
    split: str | None = None,
    seed: int = 0,
) -> Task[Any]:
    """Load the task for an evaluation target.

    Args:
        target: A benchmark name, a file of samples, or a directory with one subdirectory per class.
        image_directory: Where to save images that are downloaded or generated.
        data: The directory of a named benchmark's files.
        split: A benchmark's split, or a subdirectory of a directory `target`.
        seed: Seeds a split that is a random subset.
    """
    benchmarks = get_benchmarks()
    if benchmark := benchmarks.get(target.lower()):
        directory = Path(data).absolute() if data else None
        split = split or benchmark.splits[0]
        request = LoadRequest(directory, split, seed, image_directory.absolute())
        return _load_benchmark(benchmark, request)
    path = Path(target).absolute()
    if not path.exists():
        names = ", ".join(benchmarks)
        raise InputError(f'Unknown target "{target}": expected a path, or one of {names}.')
    if data:
        raise InputError(f"--data requires a benchmark name, but {target} is a path.")
    if path.is_dir():
        return custom.load_directory_task(path, split)
    if split:
        raise InputError(f"{target} is a file and has no splits: omit --split.")
    with _translate_format_errors(path):
        return custom.load_file_task(path)


def _load_benchmark(benchmark: Benchmark, request: LoadRequest) -> Task[Any]:
    name, split = benchmark.name, request.split
    if split not in benchmark.splits:
        raise InputError(f'{name} has no split "{split}": expected {", ".join(benchmark.splits)}.')
    try:
        task = _call_loader(benchmark, request)
    except InputError as error:
        raise InputError(f"{error} {benchmark.download_help}") from error
    if task.dataset.samples:
        return replace(task, name=name, split=split)
    nonempty_splits = []
    for other_split in benchmark.splits:
        with suppress(InputError):
            if _call_loader(benchmark, replace(request, split=other_split)).dataset.samples:
                nonempty_splits.append(other_split)
    hint = benchmark.download_help
    if nonempty_splits:
        hint = f"Splits with rows: {', '.join(nonempty_splits)}."
    raise InputError(f'This copy of {name} has no "{split}" rows. {hint}')


def _call_loader(benchmark: Benchmark, request: LoadRequest) -> Task[Any]:
    directory = request.data_directory
    if directory is None and not benchmark.on_hub:
        raise InputError("--data is missing.")
    if directory and not directory.is_dir():
        raise InputError(f"{directory} is not a directory.")
    with _translate_format_errors(directory or "The Hub dataset"):
        return benchmark.load(request)


@contextmanager
def _translate_format_errors(source: Path | str) -> Iterator[None]:
    """Convert the errors that a malformed row causes to `InputError`, so loaders need no checks."""
    try:
        yield
    except InputError:
        raise
    except ValidationError as error:
        raise InputError(f"{source} has an invalid row: {error.errors()[0]['msg']}.") from error
    except KeyError as error:
        raise InputError(f"{source} is not in the official format: {error} is missing.") from error
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        raise InputError(
            f"{source} is not in the official format: {summarize_error(error)}."
        ) from error
