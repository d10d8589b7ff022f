"""The first stage of each zero-shot method: logits from the similarity of files to label texts.

These stages use only their `context` argument. Shapes: n files, c labels, d dimensions.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.zero_shot import label_logits
from cvr_llm.classification.zero_shot.stages import LogitFunction
from cvr_llm.errors import InputError

# A label is reranked if its logit is within this margin of the best one.
_RERANK_MARGIN = 7.0  # odds of about 1000:1
_DRAFT_RERANK_MARGIN = 3.0  # about 20:1, for draft (approximate) label embeddings


def score_and_rerank(context: ClassificationContext, *_: object) -> LogitFunction:
    """Score all labels in one template, then rerank the best with the file's style templates."""
    if not (context.examples or context.descriptions):
        _validate_distinct_embeddings(context)
    margin = _DRAFT_RERANK_MARGIN if context.uses_draft_embeddings else _RERANK_MARGIN

    def compute_logits(embeddings: FloatArray) -> FloatArray:
        logits = embeddings @ context.label_embeddings.T
        is_candidate = label_logits.select_rerank_candidates(logits, margin)
        for style_mask, templates in context.group_by_style(embeddings):
            rows = style_mask & is_candidate.any(axis=1)
            if rows.any():
                new_logits = _score_candidates(
                    context, templates, embeddings[rows], is_candidate[rows]
                )
                logits[rows] = label_logits.rerank_candidates(
                    logits[rows], new_logits, is_candidate[rows]
                )
        return np.asarray(context.calibration.inverse_temperature * logits)

    return compute_logits


def score_names(context: ClassificationContext, *_: object) -> LogitFunction:
    """Score the label names, without a template."""
    return _build_ensemble(context, [[label] for label in context.labels])


def score_template(context: ClassificationContext, *_: object) -> LogitFunction:
    """Score the labels in the default template."""
    label_embeddings = context.embed_in_template(context.template, context.labels)
    return lambda embeddings: embeddings @ label_embeddings.T


def score_descriptions(context: ClassificationContext, *_: object) -> LogitFunction:
    """Score an ensemble of each label's descriptions."""
    return _build_ensemble(context, context.description_texts)


def score_templated_descriptions(context: ClassificationContext, *_: object) -> LogitFunction:
    """Score an ensemble of each label's descriptions, each preceded by the filled template."""
    texts_by_label = []
    for label, descriptions in zip(context.labels, context.descriptions, strict=True):
        prefix = context.template.replace("{}", label)
        texts_by_label.append([f"{prefix} {description}" for description in descriptions])
    return _build_ensemble(context, texts_by_label)


def _build_ensemble(
    context: ClassificationContext, texts_by_label: Sequence[Sequence[str]]
) -> LogitFunction:
    text_embeddings = label_logits.stack_cyclically(context.embed_text_groups(texts_by_label))
    return lambda embeddings: label_logits.compute_ensemble_logits(embeddings, text_embeddings)


def _validate_distinct_embeddings(context: ClassificationContext) -> None:
    """Reject labels that would always tie, such as "C++" and "C#": SigLIP drops punctuation."""
    labels_by_embedding: dict[bytes, str] = {}
    for label, embedding in zip(context.labels, context.label_embeddings, strict=True):
        first_label = labels_by_embedding.setdefault(embedding.tobytes(), label)
        if first_label != label:
            raise InputError(
                f'"{first_label}" and "{label}" have the same text embedding: spell one out.'
            )


def _score_candidates(
    context: ClassificationContext,
    templates: list[str],
    embeddings: FloatArray,
    is_candidate: NDArray[np.bool],
) -> FloatArray:
    """Return logits [n, c], averaged over `templates`. Only candidate labels are embedded."""
    indices = np.flatnonzero(is_candidate.any(axis=0)).tolist()
    labels = [context.labels[index] for index in indices]
    per_template = [context.embed_in_template(template, labels) for template in templates]
    logits = np.zeros(is_candidate.shape, np.float32)
    logits[:, indices] = embeddings @ np.mean(per_template, axis=0).T
    return logits
