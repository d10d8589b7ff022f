"""The rules for choosing among options or images, with a log-linear model over tool scores."""

import numpy as np

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.auto.context import Plan, PlannerContext
from cvr_llm.agent.reasoning.auto.features import CLIP_FEATURES, VIEWER_FEATURES, compute_features
from cvr_llm.agent.reasoning.auto.reading import (
    ImageText,
    build_look_args,
    is_required_text_unreadable,
    read_text,
)
from cvr_llm.agent.reasoning.auto.tool_calls import get_scores, get_yes_logits
from cvr_llm.agent.reasoning.prediction import build_choice_prediction, predict_from_logits
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.arrays import FloatArray, softmax
from cvr_llm.documents.words import UNREADABLE_MESSAGE
from cvr_llm.errors import UnparsedError
from cvr_llm.models.calibration.profiles import AgentCalibration
from cvr_llm.tools.context import ALL_IMAGES

_EARLY_EXIT_PROBABILITY = 0.95
_SPATIAL_TYPES = ("position", "side", "background")  # The viewer is overconfident on these.
_PICK_CLIP_WEIGHT = 0.17
_PICK_VIEWER_WEIGHT = 0.4


def choose_option(context: PlannerContext) -> Plan[StateUpdate]:
    """Return the best option by the viewer's features and, unless those are decisive, CLIP's."""
    question = context.question
    text = yield from read_text(context)
    if is_required_text_unreadable(context, text):
        raise UnparsedError(UNREADABLE_MESSAGE)
    look_args = build_look_args(context, text, question.question)
    if not context.viewer.spec.supports_logprobs:
        (result,) = yield [context.build_call("look", **look_args, choices=question.options)]
        prediction = build_choice_prediction(question, [result.artifact["choice"]])
        return prediction | _build_evidence(context, text, prediction, ["letter_logprob"])

    weights, is_calibrated = _get_feature_weights(context, text)
    allows_early_exit = context.question_type not in _SPATIAL_TYPES
    logits = np.zeros(len(question.options))
    features: dict[str, FloatArray] = {}
    for feature_group in (VIEWER_FEATURES, CLIP_FEATURES):
        names = [name for name in weights if name in feature_group]
        features |= yield from compute_features(context, look_args, names)
        logits += sum(weights[name] * features[name] for name in names)
        if allows_early_exit and softmax(logits).max() >= _EARLY_EXIT_PROBABILITY:
            break
    prediction = predict_from_logits(question, logits) | {"calibrated": is_calibrated}
    return prediction | _build_evidence(context, text, prediction, list(features))


def pick_images(context: PlannerContext) -> Plan[StateUpdate]:
    """Return the best images. Each is scored separately: a small model cannot compare many."""
    question, numbers = context.question, context.image_numbers
    sign = -1 if context.question_type == "negative" else 1  # Small models ignore negation.
    matches = yield [
        context.build_call("match", image=number, phrases=[question.question]) for number in numbers
    ]
    logits = sign * _PICK_CLIP_WEIGHT * np.concatenate([get_scores(match) for match in matches])
    prompt = prompts.PICK_YES_NO.format(question=question.question, descriptions="")
    replies = yield [context.build_yes_no_call(prompt, image=number) for number in numbers]
    if context.viewer.spec.supports_logprobs:
        logits = logits + sign * _PICK_VIEWER_WEIGHT * get_yes_logits(replies)
        prediction = predict_from_logits(question, logits)
    else:
        # A remote model's "Yes" outweighs any difference in the CLIP logits, which break ties.
        is_yes = np.array([reply.artifact["choice"] == 0 for reply in replies])
        logits = logits + (np.ptp(logits) + 1) * is_yes
        prediction = predict_from_logits(question, logits) | {"confidence": None}
    picked_replies = [replies[index] for index in prediction["choice"]]
    return prediction | {
        "citations": [source for reply in picked_replies for source in reply.artifact["sources"]],
        "explanation": "The viewer and the encoder scored each image separately.",
    }


def _get_feature_weights(context: PlannerContext, text: ImageText) -> tuple[dict[str, float], bool]:
    """Return the weights, and whether they were fitted: on photographs, with this CLIP model."""
    question_type = context.question_type or "plain"
    weights_by_type = AgentCalibration().feature_weights
    fitted_weights = {}
    if text.image_type != "photograph":  # CLIP cannot read a value.
        weights_by_type["plain"] = {"letter_logprob": weights_by_type["plain"]["letter_logprob"]}
    elif context.calibration.encoder == context.tool_context.get_clip().signature:
        fitted_weights = context.calibration.feature_weights
    weights_by_type |= fitted_weights
    key = question_type if weights_by_type.get(question_type) else "plain"
    return weights_by_type[key], key in fitted_weights


def _build_evidence(
    context: PlannerContext, text: ImageText, prediction: StateUpdate, feature_names: list[str]
) -> StateUpdate:
    """Cite the line that prints the chosen option, or else the images."""
    uses_clip = not CLIP_FEATURES.keys().isdisjoint(feature_names)
    scorers = "The viewer and the encoder" if uses_clip else "The viewer"
    inputs = "the pixels and their text" if text.lines else "the pixels"
    is_quotable = context.question_type not in ("verify", "negative")
    quotes = text.cite_quote(prediction["answer"]) if is_quotable else []
    return {
        "citations": quotes or context.tool_context.cite_images(ALL_IMAGES),
        "explanation": f"{scorers} compared the options with {inputs}.",
    }
