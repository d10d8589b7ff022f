"""The definition of a named benchmark. `registry.py` lists the modules that define them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cvr_llm.evals.datasets.base import QuestionDataset
from cvr_llm.evals.metrics import Metric
from cvr_llm.evals.scorers import QuestionScorer
from cvr_llm.evals.solvers.questions import QuestionSolver
from cvr_llm.evals.task import Task
from cvr_llm.storage.items import Item

type QuestionTask = Task[QuestionDataset]


@dataclass(frozen=True)
class LoadRequest:
    """The arguments of a benchmark's loader."""

    data_directory: Path | None  # None to load from the Hub, if the benchmark is `on_hub`.
    split: str
    seed: int
    image_directory: Path  # For images that the loader downloads or generates.


@dataclass(frozen=True)
class Benchmark:
    """A loader, and what `cvr eval --list` prints about it."""

    name: str
    load: Callable[[LoadRequest], Task[Any]]
    source: str  # Where to download the files.
    layout: str  # What `--data` must contain.
    splits: tuple[str, ...] = ("test",)  # The first is the default.
    kind: Literal["reasoning", "recognition"] = "reasoning"
    on_hub: bool = False

    @property
    def download_help(self) -> str:
        return f"Get {self.name} from {self.source}. --data should hold {self.layout}."


def create_question_task(items: list[Item], metrics: list[Metric], **fields: Any) -> QuestionTask:
    """Return a task that answers `items` and reports `metrics`. `fields` go to `Task`."""
    return Task(QuestionDataset(items), QuestionSolver(), QuestionScorer(metrics), **fields)
