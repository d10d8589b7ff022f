"""Score `cvr suggest-labels` on seeded directories of 5 to 15 classes, and print its names.

A directory is classified by its suggested labels. A file counts as recovered if its label is
matched to its class, where labels and classes are matched one to one (clustering accuracy).
"""

import random
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.accuracy.embedded_sets import load_split
from benchmarks.arguments import create_parser
from benchmarks.reporting import format_mean, print_row
from cvr_llm.classification.suggestions import SuggestionSettings, suggest_labels

CLASSES_PER_SPLIT = 15
MIN_FILES_PER_CLASS = 6
MAX_FILES_PER_CLASS = 16


def load_classes(data_directory, name, split, temp_directory):
    """Return {class: paths}. The splits share no class, so a dataset of ten is only reported."""
    dataset = load_split(data_directory, name, "whole", temp_directory)
    paths = np.array(dataset.paths)
    files = {
        label: sorted(paths[dataset.targets == index].tolist())[:MAX_FILES_PER_CLASS]
        for index, label in enumerate(dataset.labels)
    }
    classes = sorted(label for label in files if len(files[label]) >= MIN_FILES_PER_CLASS)
    random.Random(0).shuffle(classes)
    tuning_count = CLASSES_PER_SPLIT if len(classes) >= 2 * CLASSES_PER_SPLIT else 0
    selected = classes[:tuning_count] if split == "tuning" else classes[tuning_count:]
    return {label: files[label] for label in selected[:CLASSES_PER_SPLIT]}


def score_directory(files_by_class):
    """Return the fraction of recovered files, and the label that is matched to each class."""
    paths = [path for files in files_by_class.values() for path in files]
    files_by_label = suggest_labels(paths, SuggestionSettings()).files_by_label
    counts = np.array(
        [
            [len(set(files) & set(labelled)) for labelled in files_by_label.values()]
            for files in files_by_class.values()
        ]
    )
    rows, columns = linear_sum_assignment(counts, maximize=True)
    classes, labels = np.array(list(files_by_class)), np.array(list(files_by_label))
    matches = dict(zip(classes[rows].tolist(), labels[columns].tolist(), strict=True))
    return counts[rows, columns].sum() / len(paths), matches


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--split", choices=["tuning", "reporting"], default="reporting")
    parser.add_argument("--datasets", nargs="+", default=["caltech101", "flowers102", "dtd10"])
    parser.add_argument("--directories", type=int, default=10, help="for each dataset")
    arguments = parser.parse_args()
    print_row("Dataset", "Recovered", "Worst directory", "Each class's commonest label")
    for name in arguments.datasets:
        with tempfile.TemporaryDirectory() as temp_directory:
            files = load_classes(arguments.data, name, arguments.split, Path(temp_directory))
            accuracies, labels = [], defaultdict(Counter)
            for seed in range(arguments.directories if files else 0):
                rng = random.Random(f"{arguments.split} {seed}")
                classes = rng.sample(sorted(files), rng.randint(5, len(files)))
                accuracy, matches = score_directory({key: files[key] for key in classes})
                accuracies.append(accuracy)
                for key, label in matches.items():
                    labels[key][label] += 1
        if accuracies:
            names = (f"{key}: {counts.most_common(1)[0][0]}" for key, counts in labels.items())
            mean = format_mean(accuracies).removeprefix("+")
            print_row(name, mean, f"{100 * min(accuracies):.1f}", "; ".join(names))


if __name__ == "__main__":
    main()
