"""The rule for counting: a log-linear model over the viewer's logprobs and the detector's boxes."""

import re
from collections.abc import Sequence
from functools import reduce

import numpy as np

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.auto.context import Plan, PlannerContext
from cvr_llm.agent.reasoning.auto.tool_calls import get_scores
from cvr_llm.agent.reasoning.prediction import build_open_prediction
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.arrays import FloatArray, logsumexp, softmax
from cvr_llm.citations import Citation
from cvr_llm.models.coco_classes import match_coco_class

_COUNTS = np.arange(21)
_MIN_TOTAL_LOGPROB = np.log(0.3)
_DETECTOR_ERROR_RATE = 0.01  # added to each count's probability
# The counted noun phrase ends at the first function word.
_COUNT_QUESTION = re.compile(
    r"(?:how many|(?:number|count|total) of|count)(?: (?:all|of|the|these|those))* (?P<phrase>.+?)"
    r"(?P<rest>(?: (?:are|is|were|was|do|does|did|can|could|has|have|appear|in|on|at|of|with|that"
    r"|there|here|near|under|behind|for|and|or|please)\b.*)?)$"
)
_UNRESTRICTIVE_WORDS = re.compile(
    r"\b(?:are|is|there|here|do|can|you|we|i|see|count|appear|visible|shown|pictured|present|in|on"
    r"|the|this|image|picture|photo|photograph|scene|total|all|altogether|please)\b| "
)


def count_objects(context: PlannerContext) -> Plan[StateUpdate | None]:
    """Return the most probable count, or None if the viewer is unlikely to reply with one."""
    evidence = yield from compute_count_features(context)
    if evidence is None:
        return None
    features, detections = evidence
    probabilities = softmax(np.array(context.calibration.count_weights) @ features)
    count = int(probabilities.argmax())
    prediction = build_open_prediction(str(count), float(probabilities.max()))
    explanation = f"The viewer counted {features[0].argmax()}"
    if detections is not None:
        explanation += f", which was weighed against {len(detections)} boxes from the detector"
        prediction["citations"] = detections[:count]
    return prediction | {"explanation": f"{explanation}.", "calibrated": True}


def compute_count_features(
    context: PlannerContext,
) -> Plan[tuple[FloatArray, list[Citation] | None] | None]:
    """Score each count from 0 to 20.

    Returns:
        The logprobs [2, 21] by the viewer and by the detector (or zeros), and the detections, best
        first, if the detector ran. None if the viewer is unlikely to reply with any of the counts.
    """
    question = context.question.question
    prompt = prompts.BRIEF_ANSWER.format(question=question)
    choices = [f"{count}." for count in _COUNTS]
    (result,) = yield [context.build_call("look", question=prompt, choices=choices, lettered=False)]
    viewer_logprobs = get_scores(result)
    if logsumexp(viewer_logprobs) < _MIN_TOTAL_LOGPROB:
        return None
    class_name, is_restricted = parse_counted_class(question)
    if len(context.references) > 1 or not class_name:
        return np.stack([viewer_logprobs, np.zeros(len(_COUNTS))]), None

    (result,) = yield [context.build_call("locate", thing=class_name)]
    probabilities = compute_count_distribution(result.artifact["scores"])
    if is_restricted:  # The detector ignores attributes, so its count is only an upper bound.
        probabilities = probabilities[::-1].cumsum()[::-1]
    probabilities = np.pad(probabilities, (0, len(_COUNTS)))[: len(_COUNTS)]
    detector_logprobs = np.log(probabilities + _DETECTOR_ERROR_RATE)
    return np.stack([viewer_logprobs, detector_logprobs]), result.artifact["sources"]


def parse_counted_class(question: str) -> tuple[str | None, bool]:
    """Return the COCO class that is counted, if any, and whether only some instances count.

    "How many red cars are there?" gives ("car", True), and "How many candles are on the cake?"
    gives no class.
    """
    match = _COUNT_QUESTION.search(" ".join(re.findall(r"\w+", question.casefold())))
    words = match["phrase"].split() if match else []
    for start in range(len(words)):  # The head of a noun phrase comes last.
        if match and (class_name := match_coco_class(" ".join(words[start:]))):
            return class_name, bool(start or _UNRESTRICTIVE_WORDS.sub("", match["rest"]))
    return None, False


def compute_count_distribution(scores: Sequence[float]) -> FloatArray:
    """Return the Poisson binomial distribution [len(scores) + 1] of the number of true boxes.

    Args:
        scores: The detector's score for each box. Squaring it discounts weak boxes, which are
            mostly duplicates.
    """
    return reduce(np.convolve, ([1 - score**2, score**2] for score in scores), np.ones(1))
