"""The `locate` tool: object detection for one COCO class.

Artifact: `scores` and `sources` hold each detection's score and citation, best first, and `boxes`
only the confident ones. `presence_logit` is the detector's logit that the class appears anywhere.
The artifact is empty for a noun that names no COCO class.
"""

from langchain_core.runnables import RunnableConfig

from cvr_llm.documents.frames import count_pages
from cvr_llm.models import coco_classes, detector
from cvr_llm.tools.context import ToolContext, ToolResult, agent_tool

_MIN_CONFIDENT_SCORE = 0.85
_MAX_LISTED_BOXES = 30


@agent_tool
def locate(
    image: str,
    thing: str,
    config: RunnableConfig,
    page: int | None = None,
    time: float | None = None,
) -> ToolResult:
    """Find and count one kind of everyday thing: people, animals, vehicles, furniture, tableware.

    Args:
        image: The picture's number where pictures are numbered. Otherwise its path.
        thing: An English noun, such as "person" or "dog".
        page: One page of a document, from 1. By default, the first.
        time: One moment of a video, in seconds. By default, the middle.
    """
    context = ToolContext.from_config(config)
    _, reference = context.get_input(image)
    class_names = coco_classes.find_coco_classes(thing)
    if not class_names:
        supported = ", ".join(coco_classes.COCO_CLASSES)
        return f'The detector does not know "{thing}". It knows: {supported}.', {}
    class_name = class_names[-1]  # The head of a noun phrase comes last, as in "dog bed".

    if page is None and count_pages(reference):
        page = 1
    frames = context.get_images(image, page=page, time=time)
    (location,) = context.cite_images(image, None, page, time)
    result = detector.detect_objects(frames[len(frames) // 2])
    detections = [item for item in result["detections"] if item["name"] == class_name]
    detections.sort(key=lambda item: -item["score"])
    boxes = [item["box"] for item in detections if item["score"] >= _MIN_CONFIDENT_SCORE]

    parts = [f"{len(boxes)} of {class_name}"]
    if weak_count := len(detections) - len(boxes):
        parts[0] += f", and {weak_count} uncertain"
    for item in detections[:_MAX_LISTED_BOXES]:
        parts.append(f"{[round(edge, 2) for edge in item['box']]} ({item['score']:.0%})")
    if len(detections) > _MAX_LISTED_BOXES:
        parts.append(f"the {len(detections) - _MAX_LISTED_BOXES} weakest boxes are omitted")
    return "; ".join(parts), {
        "boxes": boxes,
        "scores": [item["score"] for item in detections],
        "sources": [location | {"box": item["box"]} for item in detections],
        "presence_logit": result["presence"][class_name],
    }
