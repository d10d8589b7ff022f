"""The solver that retrieves images by caption with the search graph."""

import time
from collections.abc import Iterator
from typing import Any

from cvr_llm.agent.progress import invoke_with_progress
from cvr_llm.agent.search.state import SearchSettings
from cvr_llm.classification import prompts
from cvr_llm.errors import InputError
from cvr_llm.evals.datasets.base import RetrievalDataset
from cvr_llm.evals.log import SampleResult
from cvr_llm.evals.plan import Plan
from cvr_llm.evals.task import Solver, SolverContext


class RetrievalSolver(Solver[RetrievalDataset, SearchSettings]):
    """Searches all of the dataset's images once for each caption."""

    methods = ("auto",)
    prompt_modules = (prompts,)

    def create_settings(self, plan: Plan, method: str, overrides: dict[str, Any]) -> SearchSettings:
        return SearchSettings(**overrides)

    def solve(
        self, dataset: RetrievalDataset, settings: SearchSettings, context: SolverContext[Any]
    ) -> Iterator[SampleResult]:
        from cvr_llm.graphs.search import graph

        settings = settings.model_copy(update={"ray": context.ray_address})
        image_indices = {path: index for index, path in enumerate(dataset.get_media_paths())}
        samples = [sample for sample in dataset.samples if sample.id not in context.completed_ids]
        for count, sample in enumerate(samples, 1):
            start = time.perf_counter()
            inputs = {"paths": list(image_indices), "text": sample.caption, "top": 5}
            # Only the first search indexes the images.
            indexing_progress = context.progress if count == 1 else lambda *_: None
            output = invoke_with_progress(graph, inputs, settings, indexing_progress)
            if errors := output["summary"]["first_errors"]:
                # An unreadable image would remove a distractor from every query, inflating recall.
                raise InputError(errors[0])
            yield SampleResult(
                method=context.variant,
                id=sample.id,
                question=sample.caption,
                choice=[image_indices[match["path"]] for match in output["matches"]],
                confidence=output["matches"][0]["score"],
                seconds=round(time.perf_counter() - start, 3),
            )
            context.progress(context.variant, count, len(samples))
