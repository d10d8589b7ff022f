"""The rule planner's `Plan` for questions without options.

By default it calls the `look` tool once. Some question types use other tools, or further calls.
"""

import numpy as np

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.auto import reading
from cvr_llm.agent.reasoning.auto.arithmetic import calculate_answer
from cvr_llm.agent.reasoning.auto.context import Plan, PlannerContext
from cvr_llm.agent.reasoning.auto.counting import count_objects
from cvr_llm.agent.reasoning.auto.extraction import answer_from_text
from cvr_llm.agent.reasoning.auto.grounding import find_absent_subject, find_zoom_region
from cvr_llm.agent.reasoning.auto.reading import ImageText, LookArgs
from cvr_llm.agent.reasoning.prediction import build_open_prediction
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.documents.words import UNREADABLE_MESSAGE
from cvr_llm.models.calibration.profiles import compute_confidence

_BRIEF_ANSWER_TYPES = ("verify", "position", "side", "background")
_PRESUPPOSING_TYPES = ("plain", "position", "side")  # These assume that their subject exists.
_PREMISE_CHECK_LOGPROB = np.log(0.8)  # A less probable token triggers a check of the subject.
_ABSTAIN_THRESHOLD = 0.1
_ZOOM_THRESHOLD = 0.5
_MAX_SHORT_ANSWER_WORDS = 12


def answer_open_question(context: PlannerContext) -> Plan[StateUpdate]:
    """Return the prediction for a question without options."""
    prediction = yield from _apply_rule(context)
    answer, confidence = prediction["answer"], prediction["confidence"]
    if confidence is not None and confidence < _ABSTAIN_THRESHOLD and _is_short(answer):
        prediction["answer"] = prompts.ABSTENTION.format(answer=answer)
    return prediction


def _apply_rule(context: PlannerContext) -> Plan[StateUpdate]:
    question_type = context.question_type
    text = yield from reading.read_text(context)
    if question_type == "transcribe":
        return _transcribe(text)
    if reading.is_required_text_unreadable(context, text):
        explanation = f"OCR could not read {text.unreadable_count} of {len(text.sources)} lines."
        return build_open_prediction(UNREADABLE_MESSAGE) | {"explanation": explanation}
    if reading.should_answer_from_text(context, text):
        explanation = "The reasoner answered from the text of the document."
        return {"explanation": explanation} | answer_from_text(context, text.lines)
    if question_type == "difference" and len(context.references) > 1:
        return (yield from _describe_separately(context))
    if text.image_type != "photograph" and context.viewer.spec.supports_logprobs:
        return (yield from _ask_about_figure(context, text))
    if question_type == "count" and (prediction := (yield from count_objects(context))):
        return prediction

    question = context.question.question
    if question_type == "summary":
        question = prompts.SUMMARIZE  # A small model does not know what alt text is.
    elif question_type in _BRIEF_ANSWER_TYPES:
        question = prompts.BRIEF_ANSWER.format(question=question)
    return (yield from _ask_viewer(context, text, reading.build_look_args(context, text, question)))


def _transcribe(text: ImageText) -> StateUpdate:
    notices = [UNREADABLE_MESSAGE] if text.unreadable_count else []
    return build_open_prediction("\n".join([*text.lines, *notices]) or prompts.NO_TEXT) | {
        "citations": text.sources,
        "explanation": f"The read tool found {len(text.sources)} lines of text.",
    }


def _ask_about_figure(context: PlannerContext, text: ImageText) -> Plan[StateUpdate]:
    """Answer about a chart, a screenshot or a page. Its confidence was fitted on photographs."""
    is_yes_no = context.question_type == "verify"
    if not is_yes_no and (result := (yield from calculate_answer(context, text))):
        return result
    args = reading.build_look_args(context, text, context.question.question)
    (reply,) = yield [context.build_call("look", **args)]
    logprobs, coefficients = reply.artifact["logprobs"], context.calibration.viewer_confidence
    prediction = build_open_prediction(str(reply.text), compute_confidence(logprobs, coefficients))
    quotes = [] if is_yes_no else text.cite_quote(reply.text)
    return prediction | {
        "citations": quotes or reply.artifact["sources"],
        "explanation": _explain_look(text),
    }


def _ask_viewer(context: PlannerContext, text: ImageText, args: LookArgs) -> Plan[StateUpdate]:
    """Ask once. If the reply is uncertain, check that its subject exists, and then zoom in."""
    (reply,) = yield [context.build_call("look", **args)]
    logprobs, explanation = reply.artifact["logprobs"], _explain_look(text)
    if not logprobs:
        citations = [*text.cite_quote(reply.text), *reply.artifact["sources"]]
        evidence = {"citations": citations, "explanation": explanation}
        return build_open_prediction(str(reply.text)) | evidence
    if min(logprobs) < _PREMISE_CHECK_LOGPROB and context.question_type in _PRESUPPOSING_TYPES:
        subject = yield from find_absent_subject(context)
        if subject:
            return build_open_prediction(prompts.NOT_PRESENT.format(subject=subject)) | {
                "citations": reply.artifact["sources"],
                "explanation": f"Neither the viewer nor the detector found any {subject}.",
            }

    coefficients = context.calibration.viewer_confidence
    confidence = compute_confidence(logprobs, coefficients)
    if context.question_type == "plain" and _is_short(reply.text) and confidence < _ZOOM_THRESHOLD:
        region = yield from find_zoom_region(context)
        if region:
            (zoom_reply,) = yield [context.build_call("look", **args, region=region)]
            zoom_confidence = compute_confidence(zoom_reply.artifact["logprobs"], coefficients)
            if zoom_confidence > confidence:
                reply, confidence = zoom_reply, zoom_confidence
                explanation = "The viewer answered from the region that best matches the subject."
    quotes = text.cite_quote(reply.text) if context.requires_text else []
    return build_open_prediction(str(reply.text), confidence) | {
        "calibrated": bool(context.calibration.name),
        "citations": quotes or reply.artifact["sources"],
        "explanation": explanation,
    }


def _describe_separately(context: PlannerContext) -> Plan[StateUpdate]:
    """Answer with a caption per image. Given two at once, a small model invents differences."""
    results = yield [
        context.build_call("describe", image=number) for number in context.image_numbers
    ]
    captions = [str(result.text) for result in results]
    evidence = {
        "citations": [source for result in results for source in result.artifact["sources"]],
        "explanation": "The captioner described each image separately.",
    }
    if len(set(captions)) == 1:
        answer = prompts.NO_DIFFERENCE.format(description=captions[0])
        return build_open_prediction(answer) | evidence
    answer = " ".join(f"Picture {number}: {text}" for number, text in enumerate(captions, 1))
    return build_open_prediction(answer) | evidence | {"descriptions": captions}


def _explain_look(text: ImageText) -> str:
    return f"The viewer answered from the pixels{' and their text' if text.lines else ''}."


def _is_short(answer: str) -> bool:
    return len(answer.split()) <= _MAX_SHORT_ANSWER_WORDS
