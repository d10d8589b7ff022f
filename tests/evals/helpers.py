"""Input files and results for the tests of the evaluation harness."""

import json

from cvr_llm.evals.log import SampleResult
from cvr_llm.evals.statistics import compute_interval


def write_json_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def create_results(choices_by_id, **fields):
    """Return a result for each id. A choice of None is a failed sample."""
    return {
        sample_id: SampleResult(method="test", id=sample_id, choice=choice, **fields)
        for sample_id, choice in choices_by_id.items()
    }


def compute_estimates(task, results, field="value"):
    """Return one field of the estimate of each metric."""
    scores = task.scorer.score(task.dataset, results)
    return {metric: compute_interval(values)[field] for metric, values in scores.items()}
