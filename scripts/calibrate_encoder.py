"""Fit an encoder's single-label calibration on the tuning splits, and write profiles.json.

One value serves all datasets. It is chosen by its worst dataset as well as by its mean.
"""

import json
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from benchmarks.accuracy.embedded_sets import (
    CLASS_DISTRIBUTIONS,
    DATASET_NAMES,
    GPT4VIS_DATASET_NAMES,
    compute_calibration_error,
    load_split,
    sample_by_distribution,
)
from benchmarks.arguments import add_encoder_option, create_parser
from cvr_llm.arrays import log_softmax, softmax
from cvr_llm.classification import clustering
from cvr_llm.classification.zero_shot import stages
from cvr_llm.models import calibration as calibration_package
from cvr_llm.models.calibration.profiles import ClusteringCalibration, EncoderCalibration

CALIBRATION_PATH = Path(calibration_package.__file__).with_name("profiles.json")
FALSE_REJECTION_PENALTY = 7  # the extra cost of rejecting a listed file that is no photograph
MAX_CLUSTERING_LOSS = 0.002  # in mean accuracy, for any dataset, label count and distribution
EVENNESS_GRID = (0.88, 0.9, 0.92, 0.94, 0.96)
# Candidate minima of the fields of `PredictionStatistics`, and then of the clusters' balance.
CLUSTERING_GRID = (
    (10, 20, 30, 50, 70),
    EVENNESS_GRID,
    (0.2, 0.25, 0.3, 0.4),
    (0.1, 0.2, 0.3, 0.4),
    EVENNESS_GRID,
)


def save_calibration(section, model_key, values):
    """Write a model's entry in profiles.json. A dict is merged with other scripts' values."""
    profiles = json.loads(CALIBRATION_PATH.read_text())
    if isinstance(values, dict):
        profiles[section].setdefault(model_key, {}).update(values)
    else:
        profiles[section][model_key] = values
    CALIBRATION_PATH.write_text(json.dumps(profiles, indent=2) + "\n")
    print(section, model_key, values)


def select_best(candidates, objective):
    """Return the candidate that maximizes mean + min of `objective`'s scores, one per dataset."""
    scores = {candidate: np.array(objective(candidate)) for candidate in candidates}
    best = max(scores, key=lambda candidate: scores[candidate].mean() + scores[candidate].min())
    print(objective.__name__, best, scores[best].round(3), flush=True)
    return best


def fit_inverse_temperature(datasets):
    """Minimize the calibration error. EuroSAT is excluded: no value suits it and photographs."""
    predictions = [
        (np.log(dataset.predict(calibration=EncoderCalibration()) + 1e-30), dataset.targets)
        for dataset in datasets
        if dataset.name != "eurosat"
    ]

    def score_calibration(inverse_temperature):
        return [
            -compute_calibration_error(softmax(inverse_temperature * logprobs), targets)
            for logprobs, targets in predictions
        ]

    return select_best(np.arange(0.6, 1.65, 0.05).round(2).tolist(), score_calibration)


def fit_description_weight(datasets, calibration, data_directory):
    trials = [
        (dataset, dataset.read_gpt4_descriptions(data_directory))
        for dataset in datasets
        if dataset.name in GPT4VIS_DATASET_NAMES
    ]
    trials += [
        (dataset, dataset.generate_descriptions())
        for dataset in datasets
        if len(dataset.labels) <= 10
    ]
    baselines = [dataset.evaluate(calibration=calibration).mean() for dataset, _ in trials]

    def compute_gains(weight):
        candidate = calibration.model_copy(update={"description_weight": weight})
        accuracies = [
            dataset.evaluate(calibration=candidate, descriptions=descriptions).mean()
            for dataset, descriptions in trials
        ]
        return np.subtract(accuracies, baselines)

    return select_best([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], compute_gains)


def fit_rejection(datasets):
    """Fit a logistic regression for "none of these", on lists of half, three and one label."""
    rng, samples = np.random.default_rng(0), defaultdict(list)
    for dataset in datasets:
        label_count = len(dataset.labels)
        for list_size, _ in product((label_count // 2, 3, 1), range(20)):
            label_indices = rng.permutation(label_count)[:list_size]
            context = dataset.create_context(label_indices)
            features = stages.compute_rejection_features(context, dataset.embeddings)
            is_listed = dataset.target_matrix[:, label_indices].any(axis=1)
            samples[dataset.name, list_size, -1].append(features[is_listed])
            samples[dataset.name, list_size, +1].append(features[~is_listed])
    groups = [(sign, np.concatenate(batches)) for (*_, sign), batches in samples.items()]

    def compute_loss(weights):
        losses = []
        for sign, features in groups:
            # Feature 4 marks an unusual medium, in which the other features are uninformative.
            costs = 1 + FALSE_REJECTION_PENALTY * features[:, 4] if sign < 0 else 1
            losses.append(np.mean(costs * np.logaddexp(0, -sign * features @ weights)))
        return np.mean(losses)

    return minimize(compute_loss, np.zeros(6)).x.round(3).tolist()


def fit_example_distance(datasets):
    """Fit the logit of "another class" from the distance to the nearest of three examples."""
    rng, samples = np.random.default_rng(0), defaultdict(list)
    for dataset in datasets:
        if len(dataset.labels) <= 10:
            continue
        for label in np.flatnonzero(np.bincount(dataset.targets) > 3):
            rows = rng.permutation(np.flatnonzero(dataset.targets == label))
            distances = 1 - (dataset.embeddings @ dataset.embeddings[rows[:3]].T).max(axis=1)
            samples[dataset.name, -1].append(distances[rows[3:]])
            samples[dataset.name, +1].append(distances[dataset.targets != label])
    groups = [
        (sign, np.concatenate(batches))
        for (_, sign), batches in samples.items()
        if len(batches) > 9
    ]

    def compute_loss(coefficients):
        return sum(
            np.logaddexp(0, -sign * np.polyval(coefficients, distances)).mean()
            for sign, distances in groups
        )

    return tuple(minimize(compute_loss, [25, -7]).x.round(1).tolist())


class ClusteringTrial(NamedTuple):
    """The result of clustering one sample of n files with c labels."""

    scenario: str  # the dataset, label count and class distribution
    statistics: list[float]  # in the order of `CLUSTERING_GRID`
    gain: float  # in accuracy
    logits: np.ndarray  # [n, c]
    targets: np.ndarray  # [n]


def iter_clustering_trials(datasets, calibration):
    rng = np.random.default_rng(0)
    scenarios = product(datasets, (None, 2, 3, 5), CLASS_DISTRIBUTIONS, (100, 300, 1000), range(3))
    for dataset, label_count, distribution, size, _ in scenarios:
        label_indices = np.arange(len(dataset.labels))
        if label_count:
            label_indices = np.sort(rng.permutation(np.unique(dataset.targets))[:label_count])
        pool = np.flatnonzero(np.isin(dataset.targets, label_indices))
        rows = pool[sample_by_distribution(dataset.targets[pool], distribution, size, rng)]
        if len(rows) < 5 * len(label_indices):
            continue
        targets = np.searchsorted(label_indices, dataset.targets[rows])
        probabilities = dataset.predict(rows, label_indices=label_indices, calibration=calibration)
        zero_shot = np.log(probabilities + 1e-30)
        clusters = clustering.fit_clusters(dataset.embeddings[rows], zero_shot)
        logits = clusters.compute_logits(dataset.embeddings[rows], zero_shot)
        gain = np.mean(logits.argmax(1) == targets) - np.mean(zero_shot.argmax(1) == targets)
        statistics = vars(clustering.PredictionStatistics.from_logits(zero_shot)).values()
        scenario = f"{dataset.name} {label_count} {distribution}"
        yield ClusteringTrial(scenario, [*statistics, clusters.balance], gain, logits, targets)


def fit_clustering(datasets, calibration):
    """Return the thresholds that gain most while no scenario loses, or None if none gains."""
    trials = list(iter_clustering_trials(datasets, calibration))
    _, scenario_indices = np.unique([trial.scenario for trial in trials], return_inverse=True)
    statistics = np.array([trial.statistics for trial in trials])
    gains = np.array([trial.gain for trial in trials])

    mean_gains = {}
    for thresholds in product(*CLUSTERING_GRID):
        is_clustered = (statistics >= thresholds).all(axis=1)
        totals = np.bincount(scenario_indices, is_clustered * gains)
        scenario_gains = totals / np.bincount(scenario_indices)
        if scenario_gains.min() >= -MAX_CLUSTERING_LOSS:
            mean_gains[thresholds] = scenario_gains.mean()
    # Ties go to the strictest thresholds.
    thresholds = max(mean_gains, key=lambda key: (mean_gains[key].round(4), key), default=None)
    if thresholds is None or mean_gains[thresholds] <= 0:
        return None
    clustered = [trials[row] for row in np.flatnonzero((statistics >= thresholds).all(axis=1))]
    print(f"Clustered {len(clustered)} of {len(trials)} samples")

    def compute_log_likelihood(inverse_temperature):
        logprobs = [
            log_softmax(inverse_temperature * trial.logits)[range(len(trial.logits)), trial.targets]
            for trial in clustered
        ]
        return [np.concatenate(logprobs).mean()]

    return ClusteringCalibration(
        thresholds=clustering.PredictionStatistics(*thresholds[:-1]),
        balance=thresholds[-1],
        inverse_temperature=select_best(
            np.arange(0.1, 1, 0.05).round(2).tolist(), compute_log_likelihood
        ),
    )


def fit_calibration(datasets, coco, data_directory):
    """Return an `EncoderCalibration` in which only the fitted fields are set."""
    calibration = EncoderCalibration(inverse_temperature=fit_inverse_temperature(datasets))
    calibration = calibration.model_copy(
        update={
            "none_coefficients": fit_rejection([*datasets, coco]),
            "distance_coefficients": fit_example_distance(datasets),
            "clustering": fit_clustering(datasets, calibration),
        }
    )
    description_weight = fit_description_weight(datasets, calibration, data_directory)
    return calibration.model_copy(update={"description_weight": description_weight})


def main():
    parser = create_parser(__doc__)
    add_encoder_option(parser)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        *datasets, coco = (
            load_split(args.data, name, "tuning", Path(temp_directory), clip=args.encoder)
            for name in (*DATASET_NAMES, "coco-tags")
        )
        calibration = fit_calibration(datasets, coco, args.data)
    values = {"name": args.encoder} | calibration.model_dump(exclude_unset=True, by_alias=True)
    save_calibration("encoders", coco.create_context().clip.signature, values)


if __name__ == "__main__":
    main()
