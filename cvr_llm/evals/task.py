"""An evaluation task: a dataset, a solver that produces results, and a scorer that grades them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from cvr_llm.evals.datasets.base import Dataset
from cvr_llm.evals.log import ResultsById, SampleResult
from cvr_llm.evals.plan import Plan
from cvr_llm.evals.statistics import Scores
from cvr_llm.models.settings import RunSettings
from cvr_llm.progress import TaskProgressCallback
from cvr_llm.servers.cards import Card

# Method -> metric -> percent. A method's key includes any retrieval mode but the default, as in
# "icl retrieval=text".
type PaperResults = dict[str, dict[str, float]]


@dataclass(frozen=True)
class SolverContext[D]:
    """The part of a run that a solver needs for one variant (a method and its swept settings)."""

    variant: str  # The value of `SampleResult.method`.
    completed_ids: set[str]  # Samples that the log already has a final result for.
    plan: Plan
    full_dataset: D  # Before the plan's limit and supervised split.
    output_directory: Path
    progress: TaskProgressCallback
    ray_address: str | None


class Solver[D, S: RunSettings | None](Protocol):
    """Runs a graph, whose settings are of type `S`, on datasets of type `D`."""

    methods: Sequence[str]  # The valid values of `--method`.
    prompt_modules: Sequence[ModuleType]  # Their upper-case constants are recorded in run.json.
    baseline_methods: Sequence[str] = ()  # What `--baselines` adds.
    supports_supervised: bool = False

    def create_settings(self, plan: Plan, method: str, overrides: dict[str, Any]) -> S:
        """Return the graph's settings for `method`, or None if the method runs no graph."""

    def solve(self, dataset: D, settings: S, context: SolverContext[D]) -> Iterator[SampleResult]:
        """Yield a result for every sample whose id is not in `context.completed_ids`."""


class Scorer[D](Protocol):
    """Compares results with the targets of datasets of type `D`."""

    def score(self, dataset: D, results: ResultsById) -> dict[str, Scores]:
        """Return the scores by metric name, over the samples that are in `results`."""

    def create_cards(self, dataset: D, sample: Any, result: SampleResult, /) -> Sequence[Card]:
        """Return the entries of report.html that show `result` beside the target of `sample`."""

    @property
    def prediction_readers(self) -> Mapping[str, Callable[[Path, D], Iterator[SampleResult]]]:
        """The readers of `--predictions` files, by file suffix. "*" matches any suffix."""


@dataclass(frozen=True)
class Task[D: Dataset[Any]]:
    """What to evaluate, how to run it and how to score it."""

    dataset: D
    solver: Solver[D, Any]
    scorer: Scorer[D]
    _: KW_ONLY
    name: str = ""  # The registry sets `name` and `split` for a named benchmark.
    split: str = "all"
    protocol: str = ""  # Describes the metrics in the report.
    paper_results: PaperResults = field(default_factory=dict)  # Shown beside the measured values.
    paper_method: str = "paper"  # The key of `paper_results` that `auto` is compared with.
    paper_encoder: str | None = None  # The CLIP model that `paper_results` were measured with.
