"""The nodes of the single-model baselines: the methods `clip` and `viewer`."""

from langgraph.runtime import Runtime

from cvr_llm.agent.reasoning.auto.language import is_language_supported, refuse_language
from cvr_llm.agent.reasoning.prediction import predict_answer, predict_from_logits
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.agent.reasoning.state import State, TraceStep, get_history, get_images, get_question
from cvr_llm.agent.runtime import StateUpdate, get_settings
from cvr_llm.arrays import l2_normalize
from cvr_llm.citations import create_citation
from cvr_llm.documents.frames import count_pages, get_page_frame
from cvr_llm.documents.page_selection import describe_omitted_pages, select_pages
from cvr_llm.models import registry
from cvr_llm.models.calibration.profiles import get_agent_calibration
from cvr_llm.storage.image_references import get_lazy_image
from cvr_llm.tools.context import FRAME_COUNT

_INVERSE_TEMPERATURE = 19.0  # Affects only the confidence.


def answer_with_clip(state: State, runtime: Runtime[ReasoningSettings]) -> StateUpdate:
    """Rank the options by similarity to the images, or for a pick, the images to the question."""
    settings = get_settings(runtime, ReasoningSettings)
    question = get_question(state)
    clip = registry.get_clip_model(settings.clip, settings.exact)
    image_embeddings = clip.embed_images(get_images(state))
    if question.pick:
        cosines = image_embeddings @ clip.embed_texts([question.question])[0]
    else:
        cosines = clip.embed_texts(question.options) @ l2_normalize(image_embeddings.mean(axis=0))
    prediction = predict_from_logits(question, _INVERSE_TEMPERATURE * cosines)
    return prediction | {"trace": [TraceStep(step="match", text=prediction["answer"])]}


def answer_with_viewer(state: State, runtime: Runtime[ReasoningSettings]) -> StateUpdate:
    """Let the vision model answer directly from the images, or a document's relevant pages."""
    settings = get_settings(runtime, ReasoningSettings)
    viewer, question = settings.get_model("viewer"), get_question(state)
    if not is_language_supported(viewer, get_agent_calibration(settings.viewer), question.question):
        return refuse_language(question)
    images, citations = [], []
    notices: list[str] = []
    for number, reference in enumerate(state["references"], 1):
        if page_count := count_pages(reference):
            pages = select_pages(reference, question.task_text, 1 if question.pick else FRAME_COUNT)
            images += [get_page_frame(reference, page).image for page in pages]
            citations += [create_citation(number, page=page) for page in pages]
            notices += filter(None, [describe_omitted_pages(number, pages, page_count)])
        else:
            images.append(get_lazy_image(reference))
            citations.append(create_citation(number))

    question = question.model_copy(update={"question": "\n".join([*notices, question.question])})
    prediction = predict_answer(viewer, question, images=images, history=get_history(state))
    if question.pick:
        citations = [citations[index] for index in prediction["choice"]]
    trace = [TraceStep(step="pages", text=notice) for notice in notices]
    return prediction | {
        "citations": citations,
        "explanation": " ".join(["The viewer answered directly from the images.", *notices]),
        "trace": [*trace, TraceStep(step="look", text=prediction["answer"])],
    }
