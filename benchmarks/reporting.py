"""Format benchmark results as Markdown table rows, in percent with 95% intervals."""

import numpy as np

from cvr_llm.evals.statistics import Scores, compute_interval, compute_paired_difference


def format_accuracy(outcomes):
    """Format the mean of per-item `outcomes`, each in 0..1, with its Wilson interval."""
    return "{value:.1f} ({low:.1f} to {high:.1f})".format(**compute_interval(_to_scores(outcomes)))


def format_paired_difference(after, before):
    """Format the mean of `after - before`, which hold outcomes of the same items."""
    difference = compute_paired_difference(_to_scores(after), _to_scores(before))
    return "{value:+.1f} ({low:.1f} to {high:.1f})".format(**difference)


def format_mean(values):
    """Format the mean of independent `values` with its normal-approximation interval."""
    margin = 1.96 * np.std(values) / len(values) ** 0.5
    return f"{100 * np.mean(values):+.1f} ± {100 * margin:.1f}"


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _to_scores(outcomes):
    return Scores({str(index): float(outcome) for index, outcome in enumerate(outcomes)})
