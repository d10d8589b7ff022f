"""Multi-label zero-shot scoring of files of one media type.

A label's logit comes from the crop that is most similar to it. For a label that names a COCO class,
the object detector's logit is fused with it. Shapes: n files, c labels.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from cvr_llm.arrays import FloatArray, l2_normalize
from cvr_llm.classification import prompts
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.schemas import Ranking
from cvr_llm.classification.scored_batch import ScoredBatch, partition_outcomes
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.classification.zero_shot.tag_logits import (
    CenteredTagEmbeddings,
    build_fusion_features,
    sigmoid,
)
from cvr_llm.indexing.crops import CropFeatures, CropIndexer
from cvr_llm.models.calibration.profiles import get_tag_calibration
from cvr_llm.models.coco_classes import match_coco_class


class TagScorer:
    """Scores each file and each label independently of the others."""

    batch_size = 512

    def __init__(self, context: ClassificationContext) -> None:
        self._indexer = create_crop_indexer(context.labels, context.settings)
        self._coco_classes = _match_coco_classes(context.labels, context.settings)
        self._calibration = get_tag_calibration(context.clip.signature)
        self._extract_features = build_feature_extractor(context, self._calibration.cosine_std)

    def score_batch(self, files: Sequence[tuple[str, str]]) -> ScoredBatch:
        """Return the embeddings and logits of `files`, which are (path, hash) pairs."""
        by_hash, errors = partition_outcomes(files, self._indexer.get_features(files))
        crop_features = list(by_hash.values())
        embeddings = np.array([features.embeddings[0] for features in crop_features])
        logits = self.compute_logits(crop_features) if by_hash else np.empty(0)
        return ScoredBatch(list(by_hash), embeddings, logits, errors, is_multi_label=True)

    def compute_logits(self, files: Sequence[CropFeatures]) -> FloatArray:
        """Return the logits [n, c] that each label applies to each of `files`."""
        # `words` and `boxes` are the coefficients of the text and fusion logistic regressions.
        logits: FloatArray = self._extract_features(files) @ np.array(
            self._calibration.text_coefficients
        )
        columns = list(self._coco_classes)
        for row, file in zip(logits, files, strict=True):
            if file.presence_logits:
                detected = [file.presence_logits[name] for name in self._coco_classes.values()]
                features = build_fusion_features(row[columns], np.array(detected))
                row[columns] = features @ self._calibration.detector_coefficients
        return logits

    def build_rankings(self, logits: FloatArray) -> Iterator[Ranking]:
        """Yield the label probabilities of each row of `logits` [n, c]."""
        for scores in sigmoid(logits).astype(float).round(6).tolist():
            yield Ranking(scores=scores)


def create_crop_indexer(labels: Sequence[str], settings: ClassificationSettings) -> CropIndexer:
    """Return an indexer that runs the detector only if one of `labels` needs it."""
    return CropIndexer(settings.index, use_detector=bool(_match_coco_classes(labels, settings)))


def build_feature_extractor(
    context: ClassificationContext, similarity_std: float | None
) -> Callable[[Sequence[CropFeatures]], FloatArray]:
    """Return a function from n files to `CenteredTagEmbeddings.build_features` [n, c, 3]."""
    if context.media_type == "video":  # The video templates suit only human actions.
        context = replace(context, media_type="image")
    get_tag_embeddings = cache(partial(embed_tags, context))

    def extract_features(files: Sequence[CropFeatures]) -> FloatArray:
        features = {}
        whole_images = np.stack([file.embeddings[0] for file in files])
        for mask, templates in context.group_by_style(whole_images):
            tag_embeddings = get_tag_embeddings(*templates)
            for row in np.flatnonzero(mask).tolist():
                features[row] = tag_embeddings.build_features(files[row].embeddings, similarity_std)
        return np.stack([features[row] for row in range(len(files))])

    return extract_features


def embed_tags(context: ClassificationContext, *templates: str) -> CenteredTagEmbeddings:
    """Embed the labels, averaged over `templates` and interpolated with any descriptions."""

    def embed_words(words: Sequence[str]) -> FloatArray:
        per_template = [context.embed_in_template(template, words) for template in templates]
        return np.asarray(np.mean(list(map(l2_normalize, per_template)), axis=0))

    label_embeddings = embed_words(context.labels)
    if context.descriptions:
        groups = context.embed_text_groups(context.description_texts)
        means = np.stack([l2_normalize(group).mean(axis=0) for group in groups])
        description_weight = context.calibration.description_weight
        label_embeddings += description_weight * (means - label_embeddings)
    background = embed_words(prompts.BACKGROUND_VOCABULARY)
    return CenteredTagEmbeddings.from_embeddings(label_embeddings, background)


def _match_coco_classes(labels: Sequence[str], settings: ClassificationSettings) -> dict[int, str]:
    """Return {label index: COCO class} for the labels that the detector scores."""
    # A custom template, such as "A drawing of a {}", changes what a label means.
    if not settings.detector or settings.template:
        return {}
    return {index: name for index, label in enumerate(labels) if (name := match_coco_class(label))}
