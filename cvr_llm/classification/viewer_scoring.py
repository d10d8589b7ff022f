"""Classify one file with a vision-language model (the "viewer").

The viewer either ranks the labels by itself, as in GPT4Vis, or rescores the encoder's predictions.
`labels` are always the texts that the model reads.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cvr_llm.arrays import logit
from cvr_llm.classification import prompts
from cvr_llm.classification.schemas import NONE_OF_THESE, TOP_K, Ranking
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.classification.zero_shot.label_logits import apply_bayes_update
from cvr_llm.classification.zero_shot.tag_logits import find_uncertain_tags, sigmoid
from cvr_llm.media.files import get_media_type
from cvr_llm.media.image.reader import STILL_SUFFIXES
from cvr_llm.media.lazy_image import MAX_IMAGE_SIDE, LazyImage
from cvr_llm.models.calibration.profiles import get_viewer_calibration, get_viewer_tag_coefficients
from cvr_llm.models.prompt import Choice, Prompt
from cvr_llm.parallel import map_ordered
from cvr_llm.storage import file_hashes

_VIDEO_FRAME_COUNT = 3  # as in GPT4Vis
_MAX_LABELS_IN_HINT = 30
# For a model without logprobs. Its choice among five labels is assumed 75% accurate.
_CHOICE_LIKELIHOOD_RATIO = 12
# The logit of a "Yes" without logprobs. The default calibration halves it, to odds of about 7:1.
_YES_LOGIT = 4.0


def rank_labels(path: Path, labels: list[str], settings: ClassificationSettings) -> Ranking:
    """Return the viewer's `TOP_K` labels, with confidences if the model has logprobs."""
    choice = _choose_labels(path, labels, min(TOP_K, len(labels)), settings)
    ranking = Ranking(outcomes=choice.indices)
    if choice.probabilities:
        ranking["confidences"] = [round(choice.probabilities[index], 4) for index in choice.indices]
    return ranking


def rescore_labels(
    path: Path, labels: list[str], ranking: Ranking, settings: ClassificationSettings
) -> Ranking:
    """Return the single-label `ranking` after a Bayesian update with the viewer's predictions."""
    outcomes = np.array(ranking["outcomes"])
    is_label = outcomes < len(labels)
    updates = np.zeros(len(outcomes))
    if settings.get_model("viewer").spec.supports_logprobs:
        logits = compute_presence_logits(
            path, [labels[index] for index in outcomes[is_label]], settings
        )
        calibrated = get_viewer_calibration(settings.viewer).compute_logit_updates(logits)
        updates[is_label], updates[~is_label] = calibrated[:-1], calibrated[-1]
    else:
        candidates = [labels[index] if index < len(labels) else NONE_OF_THESE for index in outcomes]
        choice = _choose_labels(path, candidates, 1, settings)
        updates[choice.indices[0]] = np.log(_CHOICE_LIKELIHOOD_RATIO)
    confidences = apply_bayes_update(np.array(ranking["confidences"]), updates).round(4)
    order = np.argsort(-confidences, kind="stable")
    rescored = ranking | Ranking(
        outcomes=outcomes[order].tolist(), confidences=confidences[order].tolist()
    )
    if not is_label.all():
        rescored["match"] = round(1 - float(confidences[~is_label][0]), 4)
    return rescored


def rescore_tags(
    path: Path, labels: list[str], ranking: Ranking, settings: ClassificationSettings
) -> Ranking:
    """Return the multi-label `ranking`, with the scores near the threshold updated."""
    indices = list(find_uncertain_tags(ranking["scores"], settings.threshold))
    viewer_logits = compute_presence_logits(path, [labels[index] for index in indices], settings)
    updates = np.polyval(get_viewer_tag_coefficients(settings.viewer), viewer_logits)
    scores = np.array(ranking["scores"])
    scores[indices] = sigmoid(logit(scores[indices]) + updates)
    return ranking | Ranking(scores=[round(score, 6) for score in scores.tolist()])


def compute_presence_logits(
    path: Path, labels: list[str], settings: ClassificationSettings
) -> list[float]:
    """Ask one yes/no question per label, and return the logit of each "Yes"."""
    viewer, images = settings.get_model("viewer"), _load_images(path, settings)
    preamble = _build_preamble(path, settings)

    def compute_logit(label: str) -> float:
        prompt = Prompt(prompts.PRESENCE_QUESTION.format(preamble=preamble, label=label), images)
        if not viewer.spec.supports_logprobs:
            is_yes = viewer.choose(prompt, ["Yes", "No"]).indices[0] == 0
            return _YES_LOGIT if is_yes else -_YES_LOGIT
        yes_logprob, no_logprob = viewer.score_replies(prompt, ["Yes", "No"])
        return yes_logprob - no_logprob

    return map_ordered(compute_logit, labels)


def _choose_labels(
    path: Path, labels: list[str], count: int, settings: ClassificationSettings
) -> Choice:
    """Return the viewer's `count` best `labels`. They are shown sorted, to avoid position bias."""
    viewer, preamble = settings.get_model("viewer"), _build_preamble(path, settings)
    order = sorted(range(len(labels)), key=lambda index: labels[index].casefold())
    sorted_labels = [labels[index] for index in order]
    if viewer.spec.supports_logprobs:
        # Every label is scored as a reply, so the prompt can omit a long list.
        hint = ""
        if len(labels) <= _MAX_LABELS_IN_HINT:
            hint = f" Choose from: {', '.join(sorted_labels)}."
        text = prompts.CATEGORY_QUESTION.format(preamble=preamble, hint=hint)
        replies = [f"{label[0].upper()}{label[1:]}." for label in sorted_labels]
    else:
        text = prompts.RANKING_QUESTION.format(
            preamble=preamble, labels="\n".join(sorted_labels), count=count
        )
        replies = sorted_labels
    choice = viewer.choose(Prompt(text, _load_images(path, settings)), replies, count)
    probabilities = choice.probabilities
    if probabilities:
        probabilities = [probabilities[position] for position in np.argsort(order)]
    return Choice([order[position] for position in choice.indices], probabilities)


def _build_preamble(path: Path, settings: ClassificationSettings) -> str:
    preamble = prompts.MEDIA_PREAMBLES[get_media_type(path)]
    if settings.domain:
        preamble += f" It is {prompts.DOMAIN_SUFFIX.format(settings.domain)}"
    return preamble


def _load_images(path: Path, settings: ClassificationSettings) -> tuple[LazyImage, ...]:
    """Return the image at `path`, or the frames of a video, or the views of a shape."""
    sampler = replace(settings.frame_sampler, video_frames=_VIDEO_FRAME_COUNT)
    index = replace(settings.index, frame_sampler=sampler)
    image = index.get_lazy_image(str(path), file_hashes.hash_file(path))
    if path.suffix.lower() in STILL_SUFFIXES:
        return (image,)  # It stays undecoded if the reply is cached.
    return tuple(
        LazyImage.from_image(f"{image.key} {number}", frame)
        for number, frame in enumerate(image.load_frames(MAX_IMAGE_SIDE // 2))
    )
