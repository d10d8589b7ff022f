"""The labels, prompt templates and text embeddings for classifying files of one media type.

Shapes: n files, c labels, d dimensions. Text embeddings include the encoder's logit scale, so that
their dot product with a file embedding is a logit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray
from cvr_llm.classification import prompts
from cvr_llm.classification.few_shot.examples import Example
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.indexing.indexer import ProgressCallback
from cvr_llm.media.files import MediaType
from cvr_llm.models import registry
from cvr_llm.models.calibration.profiles import EncoderCalibration, get_encoder_calibration
from cvr_llm.models.clip.encoder import Clip

# With fewer labels, most become rerank candidates and are embedded exactly anyway.
_MIN_LABELS_FOR_DRAFTS = 300
# Bounds on the encoder's limit of about 64 tokens, which need no tokenizer.
_LONG_TEXT_CHARACTERS = 250
_LONG_TEXT_WORDS = 45
_UNTRUNCATED_CHARACTERS = 150


@dataclass(frozen=True)
class ClassificationContext:
    """The inputs that scorers and learners share. Embeddings are computed on first use."""

    media_type: MediaType
    labels: Sequence[str]  # as the encoder reads them: "night stand" for "night_stand"
    settings: ClassificationSettings
    descriptions: Sequence[Sequence[str]] = ()  # one list per label, or empty
    examples: Sequence[Example] = ()
    progress: ProgressCallback = lambda *_: None  # of text embedding

    @cached_property
    def clip(self) -> Clip:
        return registry.get_clip_model(self.settings.clip, self.settings.exact)

    @cached_property
    def calibration(self) -> EncoderCalibration:
        return get_encoder_calibration(self.clip.signature)

    @cached_property
    def template(self) -> str:
        """The default prompt template, with {} for the label."""
        settings = self.settings
        if settings.template:
            return settings.template
        template = prompts.PAPER_TEMPLATES[self.media_type]
        if self.media_type == "shape" and settings.frame_sampler.views == "shaded":
            template = prompts.SHADED_TEMPLATE
        if settings.domain:
            return f"{template.removesuffix('.')}, {prompts.DOMAIN_SUFFIX.format(settings.domain)}"
        return template

    @property
    def uses_draft_embeddings(self) -> bool:
        """Whether `label_embeddings` are approximate. `allow_none` needs all the exact ones."""
        return len(self.labels) >= _MIN_LABELS_FOR_DRAFTS and not self.settings.allow_none

    @cached_property
    def label_embeddings(self) -> FloatArray:
        """The labels in `template` [c, d]. For many labels, faster approximations."""
        return self.embed_in_template(self.template, self.labels, draft=self.uses_draft_embeddings)

    @cached_property
    def description_texts(self) -> list[list[str]]:
        """`descriptions`, edited so that each still names its label after truncation."""
        return [
            [_prepend_label_if_truncated(label, text) for text in texts]
            for label, texts in zip(self.labels, self.descriptions, strict=True)
        ]

    @cached_property
    def example_embeddings(self) -> FloatArray:
        return np.stack([example.embedding for example in self.examples])

    def group_by_style(
        self, embeddings: FloatArray
    ) -> Iterator[tuple[NDArray[np.bool], list[str]]]:
        """Classify files [n, d] by style, such as photograph, satellite image or texture.

        Yields:
            For each style that occurs, a mask of its files [n] and its prompt templates.
        """
        if self.settings.template or self.settings.domain:
            yield np.ones(len(embeddings), bool), [self.template]
            return
        styles = prompts.TEMPLATES_BY_STYLE[self.media_type]
        style_indices = (embeddings @ self._embed_texts(list(styles)).T).argmax(axis=1)
        for style_index, templates in enumerate(styles.values()):
            mask = style_indices == style_index
            if mask.any():
                yield mask, templates

    def embed_in_template(
        self, template: str, labels: Sequence[str], *, draft: bool = False
    ) -> FloatArray:
        """Embed `template` once for each of `labels` [len(labels), d]."""
        return self._embed_texts([template.replace("{}", label) for label in labels], draft=draft)

    def embed_text_groups(self, groups: Sequence[Sequence[str]]) -> list[FloatArray]:
        """Embed all `groups` in one batch, and return one array [len(group), d] per group."""
        embeddings = self._embed_texts([text for group in groups for text in group])
        return np.split(embeddings, np.cumsum([len(group) for group in groups])[:-1])

    def _embed_texts(self, texts: Sequence[str], *, draft: bool = False) -> FloatArray:
        return self.clip.logit_scale * self.clip.embed_texts(texts, self.progress, draft=draft)


def _prepend_label_if_truncated(label: str, text: str) -> str:
    """Prefix `text` with `label` if the encoder's token limit might cut the label off."""
    is_long = len(text) > _LONG_TEXT_CHARACTERS or len(text.split()) > _LONG_TEXT_WORDS
    has_early_label = label.casefold() in text[:_UNTRUNCATED_CHARACTERS].casefold()
    return f"{label}: {text}" if is_long and not has_early_label else text
