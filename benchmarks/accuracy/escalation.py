"""Collect the default viewer's logits for the files on which the encoder is least confident."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.embedded_sets import load_split
from cvr_llm.arrays import log_softmax
from cvr_llm.classification.labels import humanize_label
from cvr_llm.classification.schemas import TOP_K
from cvr_llm.classification.viewer_scoring import compute_presence_logits
from cvr_llm.parallel import map_ordered

DATASET_NAMES = ("imagenet200", "caltech101", "flowers102", "dtd10")
FILES_PER_DATASET = 16
# COCO's most frequent labels are each classified against "none of these".
COCO_LABEL_COUNT = 8
FILES_PER_COCO_LABEL = 4


class EscalatedFile(NamedTuple):
    dataset_name: str
    probabilities: np.ndarray  # the encoder's, for each outcome
    viewer_logits: np.ndarray  # for each outcome but "none of these"
    is_target: np.ndarray  # for each outcome

    def compute_logprobs(self, calibration):
        """Return the outcomes' log-probabilities after escalation with a `ViewerCalibration`."""
        updates = calibration.compute_logit_updates(self.viewer_logits)
        return log_softmax(np.log(self.probabilities + 1e-5) + updates[: len(self.probabilities)])


def escalate_files(data_directory, split, temp_directory):
    """Return a list of `EscalatedFile`."""
    requests = []
    for name in DATASET_NAMES:
        dataset = load_split(data_directory, name, split, temp_directory)
        probabilities = dataset.predict()
        for row in np.argsort(probabilities.max(axis=1))[:FILES_PER_DATASET]:
            top = np.argsort(-probabilities[row])[:TOP_K]
            is_target = top == dataset.targets[row]
            requests.append((dataset, row, top, probabilities[row, top], is_target))
    coco = load_split(data_directory, "coco-tags", split, temp_directory)
    for label in np.argsort(-coco.targets.sum(axis=0), kind="stable")[:COCO_LABEL_COUNT]:
        probabilities = coco.predict(label_indices=[label])
        for row in np.argsort(probabilities.max(axis=1))[:FILES_PER_COCO_LABEL]:
            is_present = coco.targets[row, label]
            is_target = np.array([is_present, not is_present])
            requests.append((coco, row, [label], probabilities[row], is_target))

    def query_viewer(request):
        dataset, row, label_indices, probabilities, is_target = request
        labels = [humanize_label(dataset.labels[index]) for index in label_indices]
        logits = compute_presence_logits(Path(dataset.paths[row]), labels, dataset.settings)
        return EscalatedFile(dataset.name, probabilities, np.array(logits), is_target)

    return map_ordered(query_viewer, requests)
