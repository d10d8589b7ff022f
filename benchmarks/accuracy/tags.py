"""Measure the multi-label accuracy of `classify --tags`, on the reporting splits.

`scenes` is model-labelled, on 60 of COCO's photographs in each split. `languages` has twenty COCO
classes, named in nine other languages. The detector applies to no label of either.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.accuracy.embedded_sets import load_split
from benchmarks.arguments import add_encoder_option, create_parser
from benchmarks.inputs import read_jsonl
from benchmarks.reporting import format_accuracy, print_row
from cvr_llm.arrays import logit
from cvr_llm.classification.viewer_scoring import compute_presence_logits
from cvr_llm.classification.zero_shot import tag_logits, tag_scorer
from cvr_llm.evals.tag_metrics import compute_mean_average_precision, compute_micro_f1
from cvr_llm.models.calibration.profiles import get_viewer_tag_coefficients

SCENES_PATH = Path(__file__).with_name("questions") / "scenes.jsonl"
SINGLE_LABEL_SAMPLE_SIZES = {"imagenet200": 30, "flowers102": 15, "dtd10": 15, "eurosat": 15}
LABELS_PER_POSITIVE = 10  # the assumed prior: one listed label in ten applies to a file
ESCALATED_FILE_COUNT = 15
SCORE_BIN_EDGES = (0.1, 0.3, 0.5, 0.7, 0.9)
TRANSLATIONS = {
    "person": "Mensch", "umbrella": "Regenschirm", "cake": "Kuchen", "skis": "Skier",
    "tennis racket": "Tennisschläger", "car": "coche", "surfboard": "tabla de surf",
    "airplane": "avión", "chair": "chaise", "bottle": "bouteille", "bird": "oiseau",
    "horse": "cavallo", "truck": "caminhão", "boat": "лодка", "book": "книга", "dog": "犬",
    "bench": "ベンチ", "bicycle": "自行车", "cell phone": "手机", "motorcycle": "오토바이",
}  # fmt: skip


def load_tag_datasets(data_directory, split, temp_directory, encoder):
    """Return COCO, `scenes`, `languages` and the single-label samples, with targets [n, c]."""
    coco = load_split(
        data_directory, "coco-tags", split, temp_directory, clip=encoder, tags=True, detector=False
    )
    scene_labels = {row["image"]: row["labels"] for row in read_jsonl(SCENES_PATH)}
    paths = [path for path in coco.paths if Path(path).name in scene_labels]
    labels = sorted(set().union(*scene_labels.values()))
    targets = np.array([np.isin(labels, scene_labels[Path(path).name]) for path in paths])
    scenes = replace(coco, name="scenes", labels=labels, paths=paths, targets=targets)

    targets = coco.targets[:, [coco.labels.index(name) for name in TRANSLATIONS]]
    languages = replace(coco, name="languages", labels=list(TRANSLATIONS.values()), targets=targets)

    datasets = [coco, scenes, languages]
    for name, size in SINGLE_LABEL_SAMPLE_SIZES.items():
        dataset = load_split(data_directory, name, split, temp_directory)
        rows = np.random.default_rng(0).permutation(len(dataset.paths))[:size]
        paths, targets = [dataset.paths[row] for row in rows], dataset.target_matrix[rows]
        datasets.append(replace(dataset, paths=paths, targets=targets, settings=coco.settings))
    return datasets


def get_crop_features(dataset):
    files = list(zip(dataset.paths, dataset.hashes, strict=True))
    return tag_scorer.create_crop_indexer(dataset.labels, dataset.settings).get_features(files)


def predict_tags(dataset):
    """Return each label's probability. [n, c]"""
    scorer = tag_scorer.TagScorer(dataset.create_context())
    return tag_logits.sigmoid(scorer.compute_logits(get_crop_features(dataset)))


def escalate_tags(coco, scenes):
    """Query the viewer about the uncertain tags of `scenes`, as `--escalate` does.

    Returns:
        Three arrays with one entry for each query: the logit before, the viewer's logit, and
        whether the tag applies.
    """
    coco_rows = [coco.paths.index(path) for path in scenes.paths]
    targets = np.hstack([coco.targets[coco_rows], scenes.targets])
    dataset = replace(scenes, labels=coco.labels + scenes.labels).with_settings(detector=True)
    settings, probabilities, queries = dataset.settings, predict_tags(dataset), []
    margins = [tag_logits.find_uncertain_tags(row, settings.threshold) for row in probabilities]
    min_margins = [min(file_margins.values()) for file_margins in margins]
    for row in np.argsort(min_margins)[:ESCALATED_FILE_COUNT]:
        columns = list(margins[row])
        labels = [dataset.labels[column] for column in columns]
        viewer_logits = compute_presence_logits(Path(dataset.paths[row]), labels, settings)
        logits = logit(probabilities[row, columns])
        queries += zip(logits, viewer_logits, targets[row, columns], strict=True)
    return map(np.array, zip(*queries, strict=True))


def report_escalation(coco, scenes):
    before, viewer_logits, targets = escalate_tags(coco, scenes)
    after = before + np.polyval(get_viewer_tag_coefficients(coco.settings.viewer), viewer_logits)
    accuracies = (format_accuracy((logits >= 0) == targets) for logits in (before, after))
    print(len(targets), "uncertain tags. Accuracy before and after:", *accuracies)


def report_accuracy(datasets):
    """Print the metrics. A single-label file's F1 is over its label and nine random others."""
    print_row("Dataset", "Files", "Labels", "mAP", "F1", "Precision", "Recall")
    for dataset in datasets:
        probabilities, targets = predict_tags(dataset), dataset.targets
        predicted = probabilities >= dataset.settings.threshold
        if dataset.name in SINGLE_LABEL_SAMPLE_SIZES:
            sort_keys = np.random.default_rng(0).random(targets.shape) - targets
            predicted &= sort_keys.argsort(axis=1).argsort(axis=1) < LABELS_PER_POSITIVE
        true_positives = (predicted & targets).sum()
        print_row(
            dataset.name,
            *targets.shape,
            format_accuracy(compute_mean_average_precision(probabilities, targets)),
            format_accuracy(compute_micro_f1(predicted, targets)),
            f"{true_positives / max(1, predicted.sum()):.0%}",
            f"{true_positives / max(1, targets.sum()):.0%}",
        )


def report_reliability(dataset):
    bins = np.digitize(predict_tags(dataset), SCORE_BIN_EDGES)
    groups = [dataset.targets[bins == index] for index in range(len(SCORE_BIN_EDGES) + 1)]
    cells = (f"{targets.mean():.0%} of {targets.size}" for targets in groups)
    print(f"{dataset.name}, positive rate by score:", ", ".join(cells))


def main():
    parser = create_parser(__doc__)
    add_encoder_option(parser)
    parser.add_argument("--escalate", action="store_true", help="measure escalation instead")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        datasets = load_tag_datasets(args.data, "reporting", Path(temp_directory), args.encoder)
        coco, scenes, languages, *_ = datasets
        if args.escalate:
            report_escalation(coco, scenes)
            return
        with_detector = replace(coco, name="coco-tags, detector").with_settings(detector=True)
        report_accuracy([with_detector, *datasets])
        for dataset in (with_detector, coco, scenes, languages):
            report_reliability(dataset)


if __name__ == "__main__":
    main()
