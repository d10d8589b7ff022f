"""Features that score the options of a multiple-choice question, independently of their order.

Each feature function takes the planner's context and the `look` arguments that ask the question,
and returns a `FeatureRequest`. The keys of `FEATURES` are those of
`AgentCalibration.feature_weights`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from langchain_core.messages import ToolCall, ToolMessage

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.auto.context import Plan, PlannerContext
from cvr_llm.agent.reasoning.auto.question_parsing import extract_direction, extract_subject
from cvr_llm.agent.reasoning.auto.reading import LookArgs
from cvr_llm.agent.reasoning.auto.tool_calls import get_scores, get_yes_logits
from cvr_llm.arrays import FloatArray
from cvr_llm.media.image.region_grid import estimate_vertical_positions, score_direction

_MAX_CLIP_QUESTION_CHARACTERS = 160  # The option follows, and must fit CLIP's context.


class FeatureRequest(NamedTuple):
    calls: list[ToolCall]
    compute: Callable[[list[ToolMessage]], FloatArray]  # the results of `calls` -> [options]


def compute_features(
    context: PlannerContext, look_args: LookArgs, names: list[str]
) -> Plan[dict[str, FloatArray]]:
    """Return the scores [options] of each feature in `names`, from one round of unique calls."""
    requests = {name: FEATURES[name](context, look_args) for name in names}
    unique_calls: list[ToolCall] = []
    for request in requests.values():
        for call in request.calls:
            if call not in unique_calls:
                unique_calls.append(call)
    results = (yield unique_calls) if unique_calls else []
    return {
        name: request.compute([results[unique_calls.index(call)] for call in request.calls])
        for name, request in requests.items()
    }


def _request_letter_logprob(context: PlannerContext, look_args: LookArgs) -> FeatureRequest:
    """The logprob of the option's letter, when the viewer is shown the list of options."""
    call = context.build_call("look", **look_args, choices=context.question.options)
    return FeatureRequest([call], lambda results: get_scores(results[0]))


def _request_reply_logprob(context: PlannerContext, look_args: LookArgs) -> FeatureRequest:
    """The logprob of the option's text as the viewer's reply."""
    options = context.question.options
    call = context.build_call("look", **look_args, choices=options, lettered=False)
    return FeatureRequest([call], lambda results: get_scores(results[0]))


def _request_scaled_reply_logprob(context: PlannerContext, look_args: LookArgs) -> FeatureRequest:
    """The reply logprob times the options' Jaccard index: only similar sentences are comparable."""
    word_sets = [set(option.casefold().split()) for option in context.question.options]
    jaccard_index = len(set.intersection(*word_sets)) / max(len(set.union(*word_sets)), 1)
    calls, compute = _request_reply_logprob(context, look_args)
    return FeatureRequest(calls, lambda results: jaccard_index * compute(results))


def _request_presence_logit(context: PlannerContext, _look_args: LookArgs) -> FeatureRequest:
    """The viewer's log-odds that the image shows the option."""
    questions = [prompts.IS_SHOWN.format(thing=option) for option in context.question.options]
    return FeatureRequest(list(map(context.build_yes_no_call, questions)), get_yes_logits)


def _request_clip_option(context: PlannerContext, _look_args: LookArgs) -> FeatureRequest:
    """The CLIP logit of the option."""
    call = context.build_call("match", phrases=context.question.options)
    return FeatureRequest([call], lambda results: get_scores(results[0]))


def _request_clip_question_option(context: PlannerContext, _look_args: LookArgs) -> FeatureRequest:
    """The CLIP logit of the question followed by the option."""
    question = context.question.question[-_MAX_CLIP_QUESTION_CHARACTERS:]
    phrases = [f"{question} {option}" for option in context.question.options]
    call = context.build_call("match", phrases=phrases)
    return FeatureRequest([call], lambda results: get_scores(results[0]))


def _request_option_in_region(context: PlannerContext, _look_args: LookArgs) -> FeatureRequest:
    """How well the option matches the region that the question names."""
    direction = extract_direction(context, context.question.question)
    calls = [_build_region_call(context)]
    return FeatureRequest(calls, lambda results: score_direction(direction, get_scores(results[0])))


def _request_subject_in_region(context: PlannerContext, _look_args: LookArgs) -> FeatureRequest:
    """How well the question's subject matches the region that the option names."""
    directions = [extract_direction(context, option) for option in context.question.options]

    def compute(results: list[ToolMessage]) -> FloatArray:
        region_logits = get_scores(results[0])
        return np.ravel([score_direction(direction, region_logits) for direction in directions])

    call = context.build_call("match", phrases=[extract_subject(context)], where=True)
    return FeatureRequest([call], compute)


def _request_region_margin(context: PlannerContext, _look_args: LookArgs) -> FeatureRequest:
    """The option's best region logit minus its whole-image logit: high for background objects."""

    def compute(results: list[ToolMessage]) -> FloatArray:
        region_logits, image_logits = map(get_scores, results)
        return np.asarray(region_logits.max(axis=0) - image_logits)

    image_call = context.build_call("match", phrases=context.question.options)
    return FeatureRequest([_build_region_call(context), image_call], compute)


def _request_height(context: PlannerContext, _look_args: LookArgs) -> FeatureRequest:
    """How high in the image the option matches best."""
    calls = [_build_region_call(context)]
    return FeatureRequest(
        calls, lambda results: estimate_vertical_positions(get_scores(results[0]))
    )


def _build_region_call(context: PlannerContext) -> ToolCall:
    return context.build_call("match", phrases=context.question.options, where=True)


VIEWER_FEATURES = {
    "letter_logprob": _request_letter_logprob,
    "reply_logprob": _request_reply_logprob,
    "scaled_reply_logprob": _request_scaled_reply_logprob,
    "presence_logit": _request_presence_logit,
}
CLIP_FEATURES = {
    "clip_option": _request_clip_option,
    "clip_question_option": _request_clip_question_option,
    "option_in_region": _request_option_in_region,
    "subject_in_region": _request_subject_in_region,
    "region_margin": _request_region_margin,
    "height": _request_height,
}
FEATURES: dict[str, Callable[[PlannerContext, LookArgs], FeatureRequest]] = {
    **VIEWER_FEATURES,
    **CLIP_FEATURES,
}
