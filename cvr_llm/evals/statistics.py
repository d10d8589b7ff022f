"""Deterministic 95% confidence intervals for means and paired differences, in percent."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import sqrt
from statistics import NormalDist, fmean
from typing import TypedDict

from cvr_llm.errors import InputError

_Z_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Scores:
    """The values of one metric for each scoring unit: a sample, or a group of samples."""

    values: dict[str, float]  # By unit id, in 0..1.
    # The cluster of each unit. Units that share images have correlated errors, so they share a
    # cluster. A unit that is not listed is independent.
    clusters: dict[str, str] = field(default_factory=dict)
    chance: float | None = None  # The expected value of a uniform random guess, in 0..1.


class Estimate(TypedDict):
    """A mean over `n` units and its confidence bounds. The keys are stored in metrics.json."""

    value: float
    low: float
    high: float
    n: int


class EstimateWithChance(Estimate):
    chance: float | None


def compute_interval(scores: Scores) -> EstimateWithChance:
    """Return the mean of `scores`, its confidence bounds and the chance level."""
    mean, low, high = _compute_clustered_wilson(scores.values, scores.clusters)
    return {
        "value": 100 * mean,
        "low": 100 * low,
        "high": 100 * high,
        "n": len(scores.values),
        "chance": None if scores.chance is None else 100 * scores.chance,
    }


def compute_paired_difference(a: Scores, b: Scores) -> Estimate:
    """Return the mean of `a` minus `b` and its confidence bounds, over the units in both."""
    # Differences are in -1..1. Rescale them to 0..1 for the Wilson interval, and back afterwards.
    rescaled = {
        unit: (1 + a.values[unit] - b.values[unit]) / 2 for unit in a.values if unit in b.values
    }
    mean, low, high = (200 * x - 100 for x in _compute_clustered_wilson(rescaled, a.clusters))
    return {"value": mean, "low": low, "high": high, "n": len(rescaled)}


def _compute_clustered_wilson(
    values: Mapping[str, float], clusters: Mapping[str, str]
) -> tuple[float, float, float]:
    """Return the mean of `values` (each in 0..1), and its lower and upper bounds.

    This is the Wilson score interval with the cluster-robust variance instead of p(1-p)/n, and
    Kish's effective number of clusters instead of n. For independent binary values it equals the
    standard Wilson interval. Unlike a bootstrap interval, it has nonzero width for constant values.
    """
    if not values:
        raise InputError("There is nothing to score: no sample has both a target and an answer.")
    mean, n = fmean(values.values()), len(values)
    residuals = defaultdict(list)
    for unit, value in values.items():
        residuals[clusters.get(unit, unit)].append(value - mean)
    variance = sum(sum(cluster) ** 2 for cluster in residuals.values()) / n**2
    effective_n = n**2 / sum(len(cluster) ** 2 for cluster in residuals.values())

    shrinkage = _Z_95**2 / effective_n
    center = (mean + shrinkage / 2) / (1 + shrinkage)
    half_width = sqrt(_Z_95**2 * variance + shrinkage**2 / 4) / (1 + shrinkage)
    # Floating-point error must not move a bound past the mean.
    low, high = min(mean, center - half_width), max(mean, center + half_width)
    return mean, max(0.0, low), min(1.0, high)
