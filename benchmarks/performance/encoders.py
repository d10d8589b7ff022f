"""Time `classify` against open_clip, ONNX Runtime and OpenVINO: whole processes, empty caches.

Requires `pip install --no-deps openvino`: its dependencies would downgrade numpy. Model exports are
made once, and are not timed.
"""

import json
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.arguments import create_parser
from benchmarks.performance import timing
from cvr_llm import config
from cvr_llm.models import hub

ENCODER = config.DEFAULT_MODELS["clip"]
JOBS = ("photographs", "labels")
BASELINES = ("open_clip", "onnxruntime", "openvino")


class EncoderBenchmark:
    """Has a method `benchmark_NAME` for each of `JOBS`."""

    def __init__(self, data_directory, temp_directory, export_directory, size, baselines):
        self.data_directory = data_directory
        self.temp_directory = temp_directory
        self.export_directory = export_directory / "baselines"
        self.size = size
        self.baselines = baselines
        self.model_directory = hub.fetch_model(ENCODER)
        self.labels_path = temp_directory / "labels.json"
        timing.set_empty_home(temp_directory / "home", export_directory / "converted")

    def link_sample(self, name, size):
        """Return a new directory with links to `size` files, in a subdirectory for each label."""
        dataset = inputs.load_dataset(self.data_directory, name, self.temp_directory)
        directory = self.temp_directory / name
        for sample in dataset.select_subset(size, 1).samples:
            link = directory / dataset.labels[sample.label] / sample.path.name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(sample.path)
        return directory

    def measure_baseline(self, command, directory):
        output_path = self.temp_directory / "baseline.json"
        measurement = timing.measure_command(*command, directory, self.labels_path, output_path)
        measurement.accuracy = score_predictions(json.loads(output_path.read_text()))
        return measurement

    def measure_cvr(self, directory):
        output_path = self.temp_directory / "rows.jsonl"
        command = [*timing.get_cvr_command(), "classify", "--labels-file", self.labels_path]
        timing.measure_command(*command, min(directory.glob("*/*")))  # Converts the encoder.
        timing.clear_cached_results()
        measurement = timing.measure_command(*command, directory, "--out", output_path)
        rows = inputs.read_jsonl(output_path)
        measurement.accuracy = score_predictions({row["path"]: row["label"] for row in rows})
        return measurement

    def benchmark_photographs(self):
        if not (self.export_directory / "preprocess.json").exists():
            export_command = timing.get_baseline_command("export")
            timing.measure_command(*export_command, self.model_directory, self.export_directory)
        directory = self.link_sample("caltech101", self.size)
        self.labels_path.write_text(json.dumps(list_classes(directory)))
        cvr = self.measure_cvr(directory)
        for name in self.baselines:
            if name == "open_clip":
                command = [*timing.get_baseline_command("clip"), self.model_directory]
            else:
                command = [*timing.get_baseline_command("exported"), name, self.export_directory]
            baseline = self.measure_baseline(command, directory)
            timing.print_comparison(f"{self.size} photographs; {name}", baseline, cvr)

    def benchmark_labels(self):
        """Use the flower class names, padded to 1,000 labels with ImageNet's."""
        from open_clip import IMAGENET_CLASSNAMES

        size = min(self.size, 50)
        directory = self.link_sample("flowers102", size)
        names = map(str.lower, [*list_classes(directory), *IMAGENET_CLASSNAMES])
        self.labels_path.write_text(json.dumps(list(dict.fromkeys(names))[:1000]))
        command = [*timing.get_baseline_command("clip"), self.model_directory]
        timing.print_comparison(
            f"1,000 labels, {size} photographs; open_clip",
            self.measure_baseline(command, directory),
            self.measure_cvr(directory),
        )


def list_classes(directory):
    return sorted(path.name for path in directory.iterdir())


def score_predictions(labels_by_path):
    expected = [Path(path).parent.name for path in labels_by_path]
    return timing.format_agreement(labels_by_path.values(), expected)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--size", type=int, default=1000, help="number of photographs")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument(
        "--baselines", nargs="+", choices=BASELINES, default=BASELINES, help="for the photographs"
    )
    parser.add_argument("--exports", type=Path, help="keep all converted models here for reuse")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        export_directory = Path(args.exports or temp_directory).absolute()
        benchmark = EncoderBenchmark(
            args.data, Path(temp_directory), export_directory, args.size, args.baselines
        )
        timing.print_comparison_header()
        for job in args.jobs:
            getattr(benchmark, f"benchmark_{job}")()


if __name__ == "__main__":
    main()
