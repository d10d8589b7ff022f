"""Report how much a few corrections improve the other files, on the reporting splits.

A simulated reviewer answers with the datasets' target labels. Every gain is measured on the files
that were not answered, against the same files before.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.accuracy import tags
from benchmarks.accuracy.embedded_sets import DATASET_NAMES, load_split, sample_by_distribution
from benchmarks.accuracy.reviewer import SimulatedReviewer
from benchmarks.arguments import add_encoder_option, create_parser
from benchmarks.reporting import format_accuracy, format_mean, format_paired_difference, print_row

ANSWER_COUNTS = (10, 30, 100)
SEED_COUNT = 10


def sample_rows(reviewer, count, seed, only_errors=False):
    rows = np.flatnonzero(~reviewer.baseline) if only_errors else len(reviewer.baseline)
    return np.random.default_rng(seed).permutation(rows)[:count]


def create_subset_reviewers(dataset, fractions):
    """Review random subsets, because which clusters get wrong names varies between them."""
    rng, size = np.random.default_rng(0), len(dataset.paths)
    return [
        SimulatedReviewer(dataset, rng.permutation(size)[: round(size * fraction)])
        for fraction in fractions
    ]


def create_imbalanced_reviewers(dataset):
    rng = np.random.default_rng(0)
    distributions = ("5", "unequal", "tail 30:1", "dominated")
    return [
        SimulatedReviewer(dataset, sample_by_distribution(dataset.targets, distribution, 500, rng))
        for distribution in distributions
    ]


def create_renamed_reviewers(datasets):
    """Yield reviewers for which one class has the meaningless name "k9", each with its rows."""
    rng = np.random.default_rng(0)
    for dataset in datasets:
        for label in rng.permutation(np.flatnonzero(np.bincount(dataset.targets) >= 6))[:3]:
            labels = list(dataset.labels)
            labels[label] = "k9"
            reviewer = SimulatedReviewer(replace(dataset, labels=labels))
            yield reviewer, np.flatnonzero(reviewer.targets == label)


def compute_f1(is_correct, targets):
    true_positives = np.sum(is_correct & targets)
    return 2 * true_positives / (2 * true_positives + np.sum(~is_correct))


def compute_f1_gain(reviewer, rows):
    before, after = reviewer.evaluate_remaining(rows)
    targets = np.delete(reviewer.targets, rows, axis=0)
    return compute_f1(after, targets) - compute_f1(before, targets)


def report_curves(reviewers):
    print_row(
        "Dataset", "Answers", "Accuracy on the others", "Gain", "In random order", "Errors left"
    )
    for name, reviewer in reviewers.items():
        print_row(name, 0, format_accuracy(reviewer.baseline), "", "", np.sum(~reviewer.baseline))
        counts = [count for count in ANSWER_COUNTS if count < 0.8 * len(reviewer.baseline)]
        queried = reviewer.select_queries(max(counts))
        for count in counts:
            before, after = reviewer.evaluate_remaining(queried[:count])
            samples = [sample_rows(reviewer, count, seed) for seed in range(SEED_COUNT)]
            random_order = 100 * np.mean(
                [reviewer.evaluate_remaining(rows)[1].mean() for rows in samples]
            )
            print_row(
                "",
                count,
                format_accuracy(after),
                format_paired_difference(after, before),
                f"{random_order:.1f}",
                np.sum(~after),
            )


def report_error_corrections(reviewers):
    print_row("Dataset", "Gain from 5 errors", "Gain from every error")
    for name, reviewer in reviewers.items():
        samples = [sample_rows(reviewer, 5, seed, only_errors=True) for seed in range(SEED_COUNT)]
        every_error = 100 * reviewer.compute_gain(np.flatnonzero(~reviewer.baseline))
        print_row(
            name, format_mean(list(map(reviewer.compute_gain, samples))), f"{every_error:+.1f}"
        )


def report_renamed_class(datasets):
    print_row("Answers for k9", "Recall of k9", "Gain on other classes")
    reviewers = list(create_renamed_reviewers(datasets))
    for count in (1, 3):
        recalls, gains = [], []
        for reviewer, rows in reviewers:
            is_correct = reviewer.apply_corrections(rows[:count])
            recalls.append(is_correct[rows[count:]].mean())
            gains.append(np.delete(1.0 * is_correct - reviewer.baseline, rows).mean())
        print_row(count, format_mean(recalls), format_mean(gains))


def report_tags(datasets):
    print_row("Tags", "Answers", "F1 before", "Gain", "In random order")
    for dataset in datasets:
        reviewer = SimulatedReviewer(dataset)
        count = min(30, len(reviewer.baseline) // 3)
        before = 100 * compute_f1(reviewer.baseline, reviewer.targets)
        queried = 100 * compute_f1_gain(reviewer, reviewer.select_queries(count))
        samples = [sample_rows(reviewer, count, seed) for seed in range(SEED_COUNT)]
        random_order = format_mean([compute_f1_gain(reviewer, rows) for rows in samples])
        print_row(dataset.name, count, f"{before:.1f}", f"{queried:+.1f}", random_order)


def main():
    parser = create_parser(__doc__)
    add_encoder_option(parser)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        temp_directory = Path(directory)
        datasets = [
            load_split(args.data, name, "reporting", temp_directory, clip=args.encoder)
            for name in DATASET_NAMES
        ]
        reviewers = {dataset.name: SimulatedReviewer(dataset) for dataset in datasets}
        whole_dtd = load_split(args.data, "dtd10", "whole", temp_directory, clip=args.encoder)
        reviewers["dtd10, whole"] = SimulatedReviewer(whole_dtd)
        report_curves(reviewers)
        report_error_corrections(reviewers)
        report_renamed_class(datasets[1:])
        coco, *other_tag_sets = tags.load_tag_datasets(
            args.data, "reporting", temp_directory, args.encoder
        )
        report_tags([coco.with_settings(detector=True), *other_tag_sets])


if __name__ == "__main__":
    main()
