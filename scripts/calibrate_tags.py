"""Fit an encoder's multi-label calibration on the tuning splits, and write profiles.json.

One logistic regression maps similarity features to a tag's logit, for all datasets. A second one
combines that logit with the detector's, on COCO.
"""

import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from benchmarks.accuracy.tags import LABELS_PER_POSITIVE, get_crop_features, load_tag_datasets
from benchmarks.arguments import add_encoder_option, create_parser
from cvr_llm.classification.zero_shot import tag_logits, tag_scorer
from scripts.calibrate_encoder import save_calibration


def compute_sample_weights(targets):
    """Down-weight the negatives of `targets` [n, c] to the prior of `LABELS_PER_POSITIVE`."""
    negative_weight = min(1, (LABELS_PER_POSITIVE - 1) * targets.sum() / (~targets).sum())
    weights = np.where(targets, 1, negative_weight)
    return weights / weights.sum()


def fit_logistic_regression(features, targets, weights):
    """Return k coefficients. Each argument has an array per dataset; features are [..., k]."""
    features = np.vstack([array.reshape(-1, array.shape[-1]) for array in features])
    signs = 1 - 2 * np.concatenate([array.ravel() for array in targets])
    weights = np.concatenate([array.ravel() for array in weights])

    def compute_loss(coefficients):
        return weights @ np.logaddexp(0, signs * (features @ coefficients))

    return minimize(compute_loss, np.zeros(features.shape[1])).x.round(3).tolist()


def estimate_similarity_std(coco):
    context = coco.create_context()
    tags = tag_scorer.embed_tags(context, context.template, "{}")
    stds = [tags.compute_similarity_std(crops.embeddings) for crops in get_crop_features(coco)]
    return round(np.mean(stds).item(), 4)


def fit_calibration(datasets):
    """Return the entry for profiles.json. `datasets[0]` is COCO."""
    coco = datasets[0]
    similarity_std = estimate_similarity_std(coco)
    features, targets, weights = [], [], []
    for dataset in datasets:
        extract = tag_scorer.build_feature_extractor(dataset.create_context(), similarity_std)
        features.append(extract(get_crop_features(dataset)))
        targets.append(dataset.targets)
        weights.append(np.sqrt(dataset.targets.sum()) * compute_sample_weights(dataset.targets))
    encoder_coefficients = fit_logistic_regression(features, targets, weights)

    detections = get_crop_features(coco.with_settings(detector=True))
    detector_logits = np.array(
        [[crops.presence_logits[label] for label in coco.labels] for crops in detections]
    )
    encoder_logits = features[0] @ encoder_coefficients
    fusion_features = tag_logits.build_fusion_features(
        encoder_logits.ravel(), detector_logits.ravel()
    )
    fusion_coefficients = fit_logistic_regression(
        [fusion_features], [coco.targets], [compute_sample_weights(coco.targets)]
    )
    return {
        "name": coco.settings.clip,
        "cosine_std": similarity_std,
        "text_coefficients": encoder_coefficients,
        "detector_coefficients": fusion_coefficients,
    }


def main():
    parser = create_parser(__doc__)
    add_encoder_option(parser)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        datasets = load_tag_datasets(args.data, "tuning", Path(temp_directory), args.encoder)
        signature = datasets[0].create_context().clip.signature
        save_calibration("tags", signature, fit_calibration(datasets))


if __name__ == "__main__":
    main()
