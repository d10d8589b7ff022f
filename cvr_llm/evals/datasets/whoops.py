"""WHOOPS! (Bitton-Guetta et al., 2023): explain what defies common sense in an image."""

from collections.abc import Iterable

from cvr_llm.evals.datasets.benchmark import (
    Benchmark,
    LoadRequest,
    QuestionTask,
    create_question_task,
)
from cvr_llm.evals.datasets.files import Row, add_image_paths, find_file, parse_list, read_csv
from cvr_llm.evals.datasets.hub import read_hub_rows
from cvr_llm.evals.metrics import MODEL_GRADED, Metric
from cvr_llm.storage.items import Item

# Percentages from the CVR-LLM paper: the full method, its ablations and the other retrieval modes.
_PAPER_JUDGE_RATE = {
    "base": 36.4,
    "caid": 54.6,
    "icl": 60.6,
    "icl retrieval=random": 60.4,
    "icl retrieval=text": 62.0,
    "icl retrieval=multimodal": 60.8,
    "paper": 62.0,
}


def _load_task(request: LoadRequest) -> QuestionTask:
    return create_question_task(
        [_create_item(row) for row in _read_rows(request)],
        [Metric("judge_rate", MODEL_GRADED)],
        protocol=(
            "The share of explanations that a judge model accepts, given the designer's and the "
            "crowd's; the paper's judge is GPT-4, with a prompt that is not ours."
        ),
        paper_results={method: {"judge_rate": rate} for method, rate in _PAPER_JUDGE_RATE.items()},
    )


def _read_rows(request: LoadRequest) -> Iterable[Row]:
    root = request.data_directory
    if root is None:
        return read_hub_rows("nlphuji/whoops", "test", request.image_directory)
    rows = read_csv(find_file(root, "whoops_dataset.csv"))
    files = [f"{row['image_id']}.png" for row in rows]
    return add_image_paths(rows, files, root, "whoops_images", "images")


def _create_item(row: Row) -> Item:
    explanations = [row["designer_explanation"], *parse_list(row["crowd_explanations"])]
    return Item(
        id=row["image_id"],
        images=[row["image"]],
        question="What is unusual about this picture, and why does it defy common sense?",
        references=[text for text in explanations if text and text.strip()],
    )


_LAYOUT = "whoops_dataset.csv and whoops_images/<image_id>.png"
BENCHMARKS = [Benchmark("whoops", _load_task, "the Hub's nlphuji/whoops", _LAYOUT, on_hub=True)]
