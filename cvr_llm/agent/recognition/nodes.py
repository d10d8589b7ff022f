"""The nodes of the recognition graph. Each delegates to the run's `ClassificationTask`."""

from typing import Literal

from langgraph.runtime import Runtime

from cvr_llm.agent.progress import report_progress
from cvr_llm.agent.recognition.state import Route, State
from cvr_llm.agent.runtime import StateUpdate, get_settings
from cvr_llm.classification import escalation, export
from cvr_llm.classification.label_descriptions import generate_descriptions
from cvr_llm.classification.schemas import ClassificationInput
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.classification.tasks.base import ClassificationTask
from cvr_llm.classification.tasks.factory import create_task, prepare_task
from cvr_llm.indexing.file_index import find_input_files


def find_files(state: State, runtime: Runtime[ClassificationSettings]) -> StateUpdate:
    """Validate the input, resolve the labels and list the files."""
    request = ClassificationInput.from_state(state)
    settings = get_settings(runtime, ClassificationSettings)
    task = prepare_task(request, settings)
    route: Route = "embed" if task.method.uses_encoder else "look"
    if task.method.descriptions == "required" or request.save_descriptions:
        route = "describe_labels"
    return {
        "labels": task.labels,
        "files": find_input_files(request.paths, settings.frame_folders),
        "sentences": task.descriptions,
        "descriptions": None,  # The input's are in "sentences" now; do not checkpoint both.
        "route": route,
        "escalate": settings.escalate,
        "hashes": [],
        "rankings": [],
    }


def route_after_find_files(state: State) -> Route:
    return state["route"]


def describe_labels(state: State, runtime: Runtime[ClassificationSettings]) -> StateUpdate:
    """Generate label descriptions, unless the input has them, and save them if requested."""
    task = _restore_task(state, runtime)
    descriptions = state["sentences"] or generate_descriptions(
        task.labels, task.settings, report_progress
    )
    export.save_descriptions(ClassificationInput.from_state(state), task.labels, descriptions)
    # Descriptions that were generated only to be saved must not change the predictions.
    return {"sentences": descriptions} if task.method.descriptions == "required" else {}


def embed_files(state: State, runtime: Runtime[ClassificationSettings]) -> StateUpdate:
    """Hash the files, and encode those that are missing from the index."""
    indexed = _restore_task(state, runtime).index_files(state["files"], report_progress)
    return {"hashes": indexed["hashes"], "rankings": indexed["rankings"]}


def score_files(state: State, runtime: Runtime[ClassificationSettings]) -> StateUpdate:
    """Classify the files from their embeddings."""
    return {"rankings": _restore_task(state, runtime).classify_files(state, report_progress)}


def route_after_score(state: State) -> Literal["look", "report"]:
    return "look" if state["escalate"] else "report"


def query_viewer(state: State, runtime: Runtime[ClassificationSettings]) -> StateUpdate:
    """Have the vision model rescore the least confident files, or rank all of them."""
    task = _restore_task(state, runtime)
    if state["rankings"]:
        ranked = escalation.rescore_uncertain_files(task, state, report_progress)
    else:
        ranked = escalation.rank_all_files(task, state["files"], report_progress)
    return {"hashes": ranked["hashes"], "rankings": ranked["rankings"]}


def report_results(state: State, runtime: Runtime[ClassificationSettings]) -> StateUpdate:
    """Write the requested outputs, and return the rows and their summary."""
    task = _restore_task(state, runtime)
    ranked = export.export_results(task, ClassificationInput.from_state(state), state)
    predictions = [] if state["out"] else list(task.build_rows(ranked))
    return {"predictions": predictions, "summary": task.summarize_rows(ranked)}


def _restore_task(state: State, runtime: Runtime[ClassificationSettings]) -> ClassificationTask:
    settings = get_settings(runtime, ClassificationSettings)
    return create_task(settings, state["labels"], state["sentences"], state["examples"])
