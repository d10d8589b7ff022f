"""Per-model calibration, loaded from profiles.json. The field names are its keys.

Entries are keyed by a signature of the model's weights, and a model without one gets the
defaults. The programs in scripts/ write the values.
"""

import json
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from pydantic import BaseModel

from cvr_llm.arrays import FloatArray
from cvr_llm.models.calibration.signature import get_model_signature

_CONFIDENCE_TOKEN_COUNT = 16  # Later tokens only elaborate on the answer.


class _Calibration(BaseModel, extra="forbid"):
    """Rejects unknown keys, so that a renamed field cannot silently fall back to its default."""


class FewShotConfig(BaseModel, extra="forbid", frozen=True):
    """The few-shot learner's hyperparameters, from `python -m scripts.tune_few_shot`."""

    bandwidth: float = 0.35  # of the RBF kernel, relative to the median distance between files
    ridge: float = 0.1  # the L2 penalty; not searched, since it hardly affects accuracy
    temperature: float = 2.5  # of the probabilities whose residuals are regressed
    duplicate_radius: float = 0.15  # relative to the median distance between files
    full_recall: float = 0.6  # see `compute_shrinkage`
    prior_weight: float = 0.5  # of the regression's logits in label propagation
    propagation_weight: float = 9.0  # of the neighbours' labels in label propagation
    propagation_temperature: float = 1.4  # calibrates the confidences after label propagation


class ClusteringThresholds(_Calibration, from_attributes=True):
    """The minimum statistics of a directory's zero-shot predictions for it to be clustered."""

    files_per_label: float  # the number of files per label
    balance: float  # the balance of the predicted labels
    mutual_information: float  # the normalized mutual information of files and labels
    uncertainty: float  # 1 - the mean confidence


class ClusteringCalibration(_Calibration):
    """When an encoder's embeddings are clustered, and how the result is calibrated."""

    thresholds: ClusteringThresholds
    balance: float  # the minimum balance of the cluster sizes
    inverse_temperature: float  # inverse temperature


class TagCalibration(_Calibration):
    """An encoder's multi-label calibration, from `python -m scripts.calibrate_tags`."""

    name: str = ""  # of the encoder
    cosine_std: float | None = None  # standard deviation of the cosines; None measures it per file
    text_coefficients: list[float] = [
        1.8,
        0,
        -4.6,
    ]  # logistic regression on the text similarity features
    detector_coefficients: list[float] = [
        0.5,
        0.8,
        0.0,
    ]  # logistic regression that adds the detector's logit


class EncoderCalibration(_Calibration):
    """An encoder's calibration for single-label classification and for search."""

    name: str = ""  # of the encoder
    inverse_temperature: float = 1.0  # inverse temperature
    description_weight: float = 0.25  # the maximum weight of label descriptions in the logits
    none_coefficients: list[float] = [
        -0.5,
        0.5,
        0,
        0,
        -2,
        0,
    ]  # coefficients of the "none of these" logit
    distance_coefficients: tuple[float, float] = (
        25,
        -7,
    )  # linear map: example distance to "none" logit
    text_match_coefficients: tuple[float, float] = (20, 0)  # linear map: text cosine to match logit
    word_match_logit: float = 8.0  # added to the match logit if the image contains every query word
    clustering: ClusteringCalibration | None = None  # None disables clustering
    few_shot: FewShotConfig = FewShotConfig()


class ViewerCalibration(_Calibration):
    """The weights of a vision model's logits when it rescores uncertain files."""

    label_weight: float = 0.3
    none_weight: float = 0.5
    neutral: float = 0.0  # the logit that favours neither a label nor "none of these"

    def compute_logit_updates(self, logits: Sequence[float]) -> FloatArray:
        """Map the model's `logits` [labels] to updates [labels + 1], ending in "none of these"."""
        label_updates = self.label_weight * (np.array(logits) - max(logits))
        return np.append(label_updates, self.none_weight * (self.neutral - max(logits)))


class AgentCalibration(_Calibration):
    """A vision model's calibration for the rule planner, from `scripts.calibrate_agent`."""

    name: str = ""  # of the vision model
    router: str | None = None  # the question router's weights file in this package
    language_probe: str | None = None  # its weights file, if the model understands only English
    encoder: str | None = None  # the signature of the encoder that `feature_weights` assume
    # By question type; other types use "plain". A feature without a weight is not computed.
    feature_weights: dict[str, dict[str, float]] = {
        "plain": {"letter_logprob": 0.5, "clip_question_option": 0.2},
        "verify": {"reply_logprob": 0.5},
        "background": {"letter_logprob": 0.5},
        "side": {"letter_logprob": 0.2, "subject_in_region": 0.2},
        "negative": {"presence_logit": -0.5},
        # The viewer alone: in a comparison, CLIP would favour the most prominent object.
        "size": {"letter_logprob": 0.5},
        "distance": {"letter_logprob": 0.5},
        "number": {"letter_logprob": 0.5},
    }
    # Coefficients for `compute_confidence`, of answers from the pixels and from extracted text.
    viewer_confidence: tuple[float, float] = (1.0, 0.5)
    text_confidence: tuple[float, float] = (1.0, 0.5)
    absence_threshold: float = -8.0  # the detector logit below which an object is absent
    count_weights: tuple[float, float] = (1.0, 1.0)  # of the viewer and of the detector


def compute_confidence(logprobs: Sequence[float], coefficients: tuple[float, float]) -> float:
    """Estimate the probability that an open answer is correct, by Platt scaling.

    Args:
        logprobs: Of the answer's tokens. The feature is the minimum over the first few.
        coefficients: The slope and the intercept.
    """
    logit = np.polyval(coefficients, min(logprobs[:_CONFIDENCE_TOKEN_COUNT]))
    return float(1 / (1 + np.exp(-logit)))


def get_encoder_calibration(signature: str) -> EncoderCalibration:
    """Return the calibration of the encoder whose weights have `signature`."""
    return EncoderCalibration(**_load_profiles()["encoders"].get(signature, {}))


def get_tag_calibration(signature: str) -> TagCalibration:
    """Return the multi-label calibration of the encoder whose weights have `signature`."""
    return TagCalibration(**_load_profiles()["tags"].get(signature, {}))


def get_agent_calibration(viewer: object) -> AgentCalibration:
    """Return the rule planner's calibration for the chat model setting `viewer`."""
    return AgentCalibration(**_load_profiles()["agents"].get(get_model_signature(viewer), {}))


def get_viewer_calibration(viewer: object) -> ViewerCalibration:
    """Return the rescoring calibration for the chat model setting `viewer`."""
    return ViewerCalibration(**_load_profiles()["viewers"].get(get_model_signature(viewer), {}))


def get_viewer_tag_coefficients(viewer: object) -> list[float]:
    """Return the slope and intercept that map a vision model's logit to a tag's logit update."""
    return list(_load_profiles()["tags"].get(get_model_signature(viewer), [0.5, 0.0]))


@cache
def _load_profiles() -> Any:
    return json.loads(files(__package__).joinpath("profiles.json").read_bytes())
