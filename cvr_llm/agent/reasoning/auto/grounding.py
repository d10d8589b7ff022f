"""Grounds a question's subject after an uncertain answer: it may be absent, or too small to see."""

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.auto.context import Plan, PlannerContext
from cvr_llm.agent.reasoning.auto.question_parsing import extract_subject
from cvr_llm.agent.reasoning.auto.tool_calls import get_scores
from cvr_llm.media.image.region_grid import REGIONS
from cvr_llm.models.coco_classes import find_coco_classes
from cvr_llm.tools.context import ALL_IMAGES

_MIN_ZOOM_SIDE = 1024  # pixels; twice the viewer's input resolution


def find_absent_subject(context: PlannerContext) -> Plan[str | None]:
    """Return the subject if it is a COCO class that neither the viewer nor the detector finds.

    This detects a false premise, for which a small model would hallucinate an answer.
    """
    if not find_coco_classes(context.question.question):
        return None
    subject = extract_subject(context)
    modifiers = " ".join(subject.split()[:-1])
    if find_coco_classes(subject) == find_coco_classes(modifiers):
        return None  # The head noun is not a COCO class, as in "knife rack".

    prompt = prompts.IS_PRESENT.format(subject=subject)
    numbers = context.image_numbers
    replies = yield [context.build_yes_no_call(prompt, image=number) for number in numbers]
    if any(reply.artifact["choice"] == 0 for reply in replies):
        return None
    results = yield [
        context.build_call("locate", image=number, thing=subject) for number in numbers
    ]
    presence_logit = max(result.artifact["presence_logit"] for result in results)
    return None if presence_logit > context.calibration.absence_threshold else subject


def find_zoom_region(context: PlannerContext) -> Plan[list[float] | None]:
    """Return the region of one large image that matches the subject better than the whole does."""
    images = context.tool_context.get_images(ALL_IMAGES)
    if len(images) > 1 or max(images[0].load().size) < _MIN_ZOOM_SIDE:
        return None
    phrases = [extract_subject(context)]
    image_result, regions_result = yield [
        context.build_call("match", phrases=phrases, where=False),
        context.build_call("match", phrases=phrases, where=True),
    ]
    region_logits = get_scores(regions_result).ravel()
    if region_logits.max() > get_scores(image_result)[0]:
        return REGIONS[region_logits.argmax()]
    return None
