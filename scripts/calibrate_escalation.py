"""Fit the weights of the viewer's logits in `--escalate`, and write profiles.json.

Both fits, for single labels and for tags, maximize the likelihood on the tuning splits.
"""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from benchmarks.accuracy.escalation import escalate_files
from benchmarks.accuracy.tags import escalate_tags, load_tag_datasets
from benchmarks.arguments import create_parser
from cvr_llm import config
from cvr_llm.models.calibration.profiles import ViewerCalibration
from cvr_llm.models.calibration.signature import get_model_signature
from scripts.calibrate_encoder import save_calibration


def fit_label_weights(data_directory, temp_directory):
    """Return the best `ViewerCalibration` of a grid search."""
    files = escalate_files(data_directory, "tuning", temp_directory)

    def compute_log_likelihood(calibration):
        return sum(file.compute_logprobs(calibration)[file.is_target].sum() for file in files)

    weights = np.arange(0, 1.05, 0.05).round(2).tolist()
    candidates = [
        ViewerCalibration(label_weight=label_weight, none_weight=none_weight, neutral=neutral)
        for label_weight, none_weight, neutral in product(weights[:10], weights[::2], range(-4, 3))
    ]
    return max(candidates, key=compute_log_likelihood)


def fit_tag_coefficients(data_directory, temp_directory):
    """Return the slope and intercept that map the viewer's logit to a tag's logit update."""
    encoder = config.get_default_model("clip")
    coco, scenes, *_ = load_tag_datasets(data_directory, "tuning", temp_directory, encoder)
    logits, viewer_logits, targets = escalate_tags(coco, scenes)

    def compute_loss(coefficients):
        updated_logits = logits + np.polyval(coefficients, viewer_logits)
        return np.logaddexp(0, (1 - 2 * targets) * updated_logits).sum()

    return minimize(compute_loss, [0, 0]).x.round(2).tolist()


def main():
    args = create_parser(__doc__).parse_args()
    viewer_key = get_model_signature(config.get_default_model("viewer"))
    with tempfile.TemporaryDirectory() as temp_directory:
        calibration = fit_label_weights(args.data, Path(temp_directory))
        save_calibration("viewers", viewer_key, calibration.model_dump(by_alias=True))
        save_calibration("tags", viewer_key, fit_tag_coefficients(args.data, Path(temp_directory)))


if __name__ == "__main__":
    main()
