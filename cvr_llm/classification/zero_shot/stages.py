"""Stages that update zero-shot logits. A stage that does not apply returns its input function.

Shapes: n files, c labels, d dimensions.
"""

import logging
from collections.abc import Callable

import numpy as np

from cvr_llm.arrays import FloatArray, log_softmax, logsumexp
from cvr_llm.classification import clustering, prompts
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.zero_shot import label_logits

# Maps embeddings [n, d] to logits [n, c], or [n, c + 1] if "none of these" is an outcome.
LogitFunction = Callable[[FloatArray], FloatArray]
# Maps the context, the previous stage's function and a sample of embeddings to a new function.
Stage = Callable[[ClassificationContext, LogitFunction, FloatArray], LogitFunction]


def blend_descriptions(
    context: ClassificationContext, previous: LogitFunction, _sample: FloatArray
) -> LogitFunction:
    """Interpolate with the logits of each label's mean description embedding."""
    if not context.descriptions:
        return previous
    groups = context.embed_text_groups(context.description_texts)
    means = np.stack([group.mean(axis=0) for group in groups])
    accuracy = label_logits.compute_description_accuracy(means, context.label_embeddings)
    max_weight = context.calibration.description_weight
    weight = max_weight * accuracy
    means *= context.calibration.inverse_temperature

    def compute_logits(embeddings: FloatArray) -> FloatArray:
        return np.asarray((1 - weight) * previous(embeddings) + weight * embeddings @ means.T)

    return compute_logits


def add_none_outcome(
    context: ClassificationContext, previous: LogitFunction, _sample: FloatArray
) -> LogitFunction:
    """Append a logit for "none of these" (open-set rejection), if allowed or if c is 1."""
    if not context.settings.allow_none and len(context.labels) > 1:
        return previous
    coefficients = np.array(context.calibration.none_coefficients, np.float32)

    def compute_logits(embeddings: FloatArray) -> FloatArray:
        none_logits = compute_rejection_features(context, embeddings) @ coefficients
        if context.examples:  # A file near an example matches, even if the label is meaningless.
            distances = 1 - (embeddings @ context.example_embeddings.T).max(axis=1)
            none_logits = np.minimum(
                none_logits, np.polyval(context.calibration.distance_coefficients, distances)
            )
        return np.column_stack([log_softmax(previous(embeddings)), none_logits])

    return compute_logits


def compute_rejection_features(
    context: ClassificationContext, embeddings: FloatArray
) -> FloatArray:
    """Return `build_rejection_features` [n, 6], with the labels in each file's style template."""
    background = context.embed_in_template(context.template, prompts.BACKGROUND_VOCABULARY)
    features = np.zeros((len(embeddings), len(context.calibration.none_coefficients)), np.float32)
    for mask, (template, *_) in context.group_by_style(embeddings):
        features[mask] = label_logits.build_rejection_features(
            embeddings[mask],
            context.embed_in_template(template, context.labels),
            background,
            is_non_photo=template in prompts.NON_PHOTO_TEMPLATES,
        )
    return features


def apply_clustering(
    context: ClassificationContext, previous: LogitFunction, sample: FloatArray
) -> LogitFunction:
    """Relabel by clusters, if the encoder is calibrated for it and `sample` looks balanced."""
    calibration, label_count = context.calibration.clustering, len(context.labels)
    if context.settings.alone or calibration is None or label_count < 2:
        return previous
    sample_logits = previous(sample)
    has_label = sample_logits.argmax(axis=1) < label_count
    sample, sample_logits = sample[has_label], sample_logits[has_label, :label_count]
    if len(sample) < 2:
        return previous
    statistics = clustering.PredictionStatistics.from_logits(sample_logits)
    if not statistics.meets_thresholds(calibration.thresholds):
        return previous
    model = clustering.fit_clusters(sample, sample_logits)
    if model.balance < calibration.balance:
        return previous
    logging.getLogger(__name__).info(
        "The files form one cluster per label, and are labelled by cluster."
    )

    def compute_logits(embeddings: FloatArray) -> FloatArray:
        """Redistribute the labels' total probability. That of "none of these" is unchanged."""
        logits, none_logits = np.hsplit(previous(embeddings), [label_count])
        cluster_logits = calibration.inverse_temperature * model.compute_logits(embeddings, logits)
        return np.hstack([logsumexp(logits) + log_softmax(cluster_logits), none_logits])

    return compute_logits
