"""Measure the accuracy and calibration of `classify`, on the reporting splits."""

import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.accuracy.embedded_sets import (
    CLASS_DISTRIBUTIONS,
    DATASET_NAMES,
    GPT4VIS_DATASET_NAMES,
    compute_calibration_error,
    load_split,
    sample_by_distribution,
)
from benchmarks.accuracy.escalation import escalate_files
from benchmarks.arguments import create_parser
from benchmarks.reporting import format_accuracy, format_mean, format_paired_difference, print_row
from cvr_llm import config
from cvr_llm.models.calibration.profiles import get_viewer_calibration

TABLES = ("accuracy", "imbalance", "none", "examples", "descriptions", "escalation", "quantization")
DIRECTORY_SIZES = (10, 30, 100, 300, 1000)


class RecognitionReport:
    """Has a method `report_NAME` for each of `TABLES`."""

    def __init__(self, data_directory, temp_directory):
        self.data_directory = data_directory
        self.temp_directory = temp_directory
        self.datasets = {name: self.load_split(name, "reporting") for name in DATASET_NAMES}

    def load_split(self, name, split):
        return load_split(self.data_directory, name, split, self.temp_directory)

    def report_accuracy(self):
        print_row("Dataset", "Files", "auto", "alone", "template", "Calibration error")
        for name, dataset in self.datasets.items():
            print_row(
                name,
                len(dataset.paths),
                format_accuracy(dataset.evaluate()),
                f"{100 * dataset.evaluate(alone=True).mean():.1f}",
                f"{100 * dataset.evaluate(method='template').mean():.1f}",
                f"{compute_calibration_error(dataset.predict(), dataset.targets):.3f}",
            )
        outcomes = [self.datasets[name].evaluate() for name in GPT4VIS_DATASET_NAMES]
        mean = np.mean([is_correct.mean() for is_correct in outcomes])
        variance = sum(is_correct.var() / len(is_correct) for is_correct in outcomes)
        print(f"Mean of four: {100 * mean:.1f} ± {196 * variance**0.5 / len(outcomes):.1f}")
        for name in DATASET_NAMES[1:]:
            whole = self.load_split(name, "whole")
            gain = format_paired_difference(whole.evaluate(), whole.evaluate(alone=True))
            print(f"{name}, both splits, gain over alone: {gain}")

    def report_imbalance(self):
        """Print the gain over `alone` by class distribution and size, with all labels listed."""
        rng, mean_gains, minority_gains = np.random.default_rng(1), defaultdict(list), []
        for dataset in self.datasets.values():
            baseline = dataset.evaluate(alone=True)
            for distribution, size, _ in product(CLASS_DISTRIBUTIONS, DIRECTORY_SIZES, range(12)):
                rows = sample_by_distribution(dataset.targets, distribution, size, rng)
                if len(rows) < size / 2:
                    continue
                gains = 1.0 * dataset.evaluate(rows) - baseline[rows]
                mean_gains[distribution, size].append(gains.mean())
                is_minority = dataset.targets[rows] != np.bincount(dataset.targets[rows]).argmax()
                if distribution == "dominated" and is_minority.any():
                    minority_gains.append(gains[is_minority].mean())
        print_row("Distribution", *DIRECTORY_SIZES)
        for distribution in CLASS_DISTRIBUTIONS:
            cells = [mean_gains[distribution, size] for size in DIRECTORY_SIZES]
            print_row(distribution, *(format_mean(gains) if gains else "" for gains in cells))
        all_gains = np.concatenate(list(mean_gains.values()))
        print(f"{np.sum(all_gains < -0.005)} of {len(all_gains)} directories lose over 0.5 points")
        print(f"Minority files in {len(minority_gains)} directories: {format_mean(minority_gains)}")

    def report_none(self):
        """Print rejection rates with half of the labels listed, or for COCO one at a time."""
        rng = np.random.default_rng(2)
        coco = self.load_split("coco-tags", "reporting")
        print_row("Dataset", "Unlisted files rejected", "Listed files rejected")
        for dataset in [*self.datasets.values(), coco]:
            label_count = len(dataset.labels)
            label_lists = [rng.permutation(label_count)[: label_count // 2] for _ in range(10)]
            if dataset is coco:
                label_lists = np.arange(label_count)[:, None]
            unlisted_rates, listed_rates = [], []
            for label_indices in label_lists:
                probabilities = dataset.predict(label_indices=label_indices, allow_none=True)
                is_rejected = probabilities.argmax(axis=1) == len(label_indices)
                is_listed = dataset.target_matrix[:, label_indices].any(axis=1)
                unlisted_rates.append(is_rejected[~is_listed].mean())
                if is_listed.any():
                    listed_rates.append(is_rejected[is_listed].mean())
            print_row(dataset.name, format_mean(unlisted_rates), format_mean(listed_rates))

    def report_examples(self):
        """Print the gain on the other files from 40 examples, stratified for 10 classes."""
        rng = np.random.default_rng(3)
        for name, dataset in self.datasets.items():
            baseline, gains = dataset.evaluate(), []
            for _ in range(10):
                order = rng.permutation(len(baseline))
                rows = order[:40]
                if len(dataset.labels) <= 10:
                    targets = dataset.targets[order]
                    rows = np.concatenate([order[targets == label][:4] for label in set(targets)])
                changes = 1.0 * dataset.evaluate(example_rows=rows) - baseline
                gains.append(np.delete(changes, rows).mean())
            print_row(name, f"{len(rows)} examples", format_mean(gains))

    def report_descriptions(self):
        for name, dataset in self.datasets.items():
            sources = {}
            if name in GPT4VIS_DATASET_NAMES:
                sources["GPT-4"] = dataset.read_gpt4_descriptions(self.data_directory)
            if len(dataset.labels) <= 10:
                sources["default reasoner"] = dataset.generate_descriptions()
            for source, descriptions in sources.items():
                is_correct = dataset.evaluate(descriptions=descriptions)
                print_row(name, source, format_paired_difference(is_correct, dataset.evaluate()))

    def report_escalation(self):
        files = escalate_files(self.data_directory, "reporting", self.temp_directory)
        calibration = get_viewer_calibration(config.get_default_model("viewer"))
        names = np.array([file.dataset_name for file in files])
        before = np.array([file.is_target[file.probabilities.argmax()] for file in files])
        after = np.array(
            [file.is_target[file.compute_logprobs(calibration).argmax()] for file in files]
        )
        print_row("Dataset", "Files", "Correct before", "Correct after")
        for name in dict.fromkeys(names):
            mask = names == name
            print_row(name, mask.sum(), before[mask].sum(), after[mask].sum())
        print_row("All", len(files), format_accuracy(before), format_accuracy(after))
        print("Gain:", format_paired_difference(after, before))

    def report_quantization(self):
        def evaluate(exact):
            datasets = [self.datasets["flowers102"], self.datasets["imagenet200"]]
            variants = [dataset.with_settings(exact=exact) for dataset in datasets]
            return np.concatenate([dataset.evaluate(method="template") for dataset in variants])

        default = evaluate(exact=False)
        difference = format_paired_difference(default, evaluate(exact=True))
        print(f"Default precision against float32, on {len(default)} photographs: {difference}")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        report = RecognitionReport(args.data, Path(temp_directory))
        for table in args.tables:
            getattr(report, f"report_{table}")()


if __name__ == "__main__":
    main()
