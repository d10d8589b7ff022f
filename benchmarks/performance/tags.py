"""Time `classify --tags` against open_clip on five crops with DETR: whole processes, empty caches.

The photographs are from COCO's reporting split, and the labels are the classes that occur in them.
Accuracy is mAP. DETR's input has a short side of 512 pixels in cvr, and of 800, its default, in the
baseline. Model conversion is not timed.
"""

import json
import tempfile
from itertools import compress
from pathlib import Path

import numpy as np

from benchmarks.accuracy.embedded_sets import load_split
from benchmarks.arguments import create_parser
from benchmarks.inputs import read_jsonl
from benchmarks.performance import timing
from benchmarks.reporting import format_accuracy
from cvr_llm import config
from cvr_llm.evals.tag_metrics import compute_mean_average_precision
from cvr_llm.models import detector, hub


def compare_tags(dataset, size, temp_directory):
    directory = temp_directory / "photographs"
    directory.mkdir()
    links = [directory / Path(path).name for path in dataset.paths[:size]]
    for link, path in zip(links, dataset.paths, strict=False):
        link.symlink_to(path)
    has_positive = dataset.targets[:size].any(axis=0)
    labels = list(compress(dataset.labels, has_positive))
    targets = dataset.targets[:size, has_positive]
    labels_path, output_path = temp_directory / "labels.json", temp_directory / "rows.jsonl"
    labels_path.write_text(json.dumps(labels))

    def measure_tagging(*command):
        measurement = timing.measure_command(*command, output_path)
        by_name = {Path(row["path"]).name: row["scores"] for row in read_jsonl(output_path)}
        scores = np.array([[by_name[link.name][label] for label in labels] for link in links])
        measurement.accuracy = format_accuracy(compute_mean_average_precision(scores, targets))
        return measurement

    models = [hub.fetch_model(name) for name in (dataset.settings.clip, detector.MODEL_NAME)]
    timing.set_empty_home(temp_directory / "home", config.get_converted_models_directory())
    command = [*timing.get_cvr_command(), "classify", "--tags"]
    timing.measure_command(*command, links[0], "--labels", "person")  # Converts both models.
    timing.clear_cached_results()
    cvr = measure_tagging(*command, directory, "--labels-file", labels_path, "--out")
    baseline = measure_tagging(
        *timing.get_baseline_command("tags"), *models, directory, labels_path
    )
    timing.print_comparison_header()
    timing.print_comparison(f"{len(labels)} tags, {len(links)} photographs", baseline, cvr)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--size", type=int, help="number of photographs (default: all 155)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        dataset = load_split(args.data, "coco-tags", "reporting", Path(temp_directory))
        compare_tags(dataset, args.size, Path(temp_directory))


if __name__ == "__main__":
    main()
