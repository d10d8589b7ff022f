"""Choose the few-shot learner's hyperparameters on the tuning splits, and write profiles.json.

One grid search serves all datasets.
"""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.accuracy import corrections
from benchmarks.accuracy.embedded_sets import load_split
from benchmarks.accuracy.reviewer import SimulatedReviewer
from benchmarks.arguments import add_encoder_option, create_parser
from cvr_llm.classification.few_shot.features import cap_distance_scale, estimate_distance_scale
from cvr_llm.models.calibration.profiles import FewShotConfig
from scripts.calibrate_encoder import save_calibration

REGRESSION_GRID = {"temperature": [1.5, 2.0, 2.5], "bandwidth": [0.35, 0.5, 0.7]}
PROPAGATION_GRID = {"prior_weight": [0.3, 0.5], "propagation_weight": [6.0, 9.0, 14.0]}
CALIBRATION_GRID = {"propagation_temperature": [1.0, 1.4, 2.0]}
SHRINKAGE_GRID = {"full_recall": [0.5, 0.6, 0.75]}
CALIBRATION_WEIGHT = 0.25  # of the calibration gap, against the gain in accuracy


def compute_calibration_gap(reviewer, rows):
    """Return the gap between accuracy and mean confidence once `rows` are corrected."""
    is_correct = reviewer.apply_corrections(rows)
    return abs(is_correct.mean() - reviewer.table.confidences.mean())


def score_calibration(reviewer):
    return -compute_calibration_gap(reviewer, reviewer.select_queries(30, batch_size=10))


def score_accuracy(reviewer):
    """Return the mean gain from 30 queried files, 30 random files and a few errors."""
    error_count = min(5, np.sum(~reviewer.baseline) // 2)
    selections = [
        reviewer.select_queries(30, batch_size=10),
        corrections.sample_rows(reviewer, 30, 0),
        corrections.sample_rows(reviewer, error_count, 0, only_errors=True),
    ]
    return np.mean([reviewer.compute_gain(rows) for rows in selections])


def score_shrinkage(reviewer):
    """Return the mean gain from correcting a quarter, half and all of the errors."""
    errors = np.flatnonzero(~reviewer.baseline)
    return np.mean([reviewer.compute_gain(errors[::step]) for step in (4, 2, 1)])


def search_grid(config, grid, objective):
    """Return `config` with the values from `grid` that maximize `objective(config)`."""
    scores = {}
    for values in product(*grid.values()):
        update = dict(zip(grid, values, strict=True))
        candidate = config.model_copy(update=update)
        scores[candidate] = objective(candidate)
        print(update, round(scores[candidate], 4), flush=True)
    return max(scores, key=scores.__getitem__)


def choose_duplicate_radius(photo_sets):
    """Return the largest radius within which 95% of each set's files have at most one other.

    EuroSAT is excluded, because many of its tiles of water are near-duplicates.
    """
    limits = []
    for dataset in photo_sets:
        distances = np.sort(1 - dataset.embeddings @ dataset.embeddings.T, axis=1)
        scale = cap_distance_scale(estimate_distance_scale(dataset.embeddings))
        limits.append(np.quantile(distances[:, 2], 0.05) / scale)
    return round(float(min(limits)), 2)


def tune(eurosat, photo_sets):
    """Return the best `FewShotConfig`."""
    clustered = corrections.create_subset_reviewers(eurosat, (0.9, 0.7, 0.5))
    imbalanced = corrections.create_imbalanced_reviewers(eurosat)
    photos = [SimulatedReviewer(dataset) for dataset in photo_sets]
    renamed = list(corrections.create_renamed_reviewers(photo_sets))

    def average(metric, reviewers, config):
        return float(np.mean([metric(reviewer.configure(config)) for reviewer in reviewers]))

    def compute_gap_after_errors(reviewer):
        return compute_calibration_gap(reviewer, np.flatnonzero(~reviewer.baseline)[:3])

    def score_regression(config):
        groups = [clustered, imbalanced, *([reviewer] for reviewer in photos)]
        gains = [average(score_accuracy, reviewers, config) for reviewers in groups]
        gains.append(
            np.mean(
                [reviewer.configure(config).compute_gain(rows[:3]) for reviewer, rows in renamed]
            )
        )
        gap = average(compute_gap_after_errors, photos, config)
        return float(np.mean(gains)) - CALIBRATION_WEIGHT * gap

    config = FewShotConfig(duplicate_radius=choose_duplicate_radius(photo_sets))
    config = search_grid(config, REGRESSION_GRID, score_regression)
    for grid, metric, reviewers in [
        (PROPAGATION_GRID, score_accuracy, clustered),
        (CALIBRATION_GRID, score_calibration, clustered),
        (SHRINKAGE_GRID, score_shrinkage, clustered + imbalanced + photos),
    ]:
        config = search_grid(config, grid, partial(average, metric, reviewers))
    return config


def main():
    parser = create_parser(__doc__)
    add_encoder_option(parser)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        eurosat, *photo_sets = (
            load_split(args.data, name, "tuning", Path(temp_directory), clip=args.encoder)
            for name in ("eurosat", "flowers102", "imagenet200", "dtd10")
        )
        config = tune(eurosat, photo_sets)
    signature = eurosat.create_context().clip.signature
    save_calibration("encoders", signature, {"few_shot": config.model_dump()})


if __name__ == "__main__":
    main()
