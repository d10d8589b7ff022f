"""M3CoT (Chen et al., 2024): multi-step questions in science, common sense and mathematics."""

from collections.abc import Iterable
from pathlib import PureWindowsPath
from string import ascii_uppercase

from cvr_llm.evals.datasets.benchmark import (
    Benchmark,
    LoadRequest,
    QuestionTask,
    create_question_task,
)
from cvr_llm.evals.datasets.files import Row, add_image_paths, find_file, read_json_rows
from cvr_llm.evals.datasets.hub import read_hub_rows
from cvr_llm.evals.metrics import Metric, create_accuracy_metrics
from cvr_llm.storage.items import Item

_PAPER_ACCURACY = {  # CVR-LLM, Table 9
    "language-science": 34.10,
    "natural-science": 33.20,
    "social-science": 24.84,
    "physical-commonsense": 71.11,
    "social-commonsense": 69.83,
    "temporal-commonsense": 30.89,
    "algebra": 29.29,
    "geometry": 22.50,
    "theory": 28.57,
}


def _load_task(request: LoadRequest) -> QuestionTask:
    items = [_create_item(row) for row in _read_rows(request) if row["image"]]
    metrics = [Metric("accuracy")]
    for tag in ("domain", "topic"):
        metrics += create_accuracy_metrics(tag, items)
    paper_results = {f"accuracy/{topic}": value for topic, value in _PAPER_ACCURACY.items()}
    protocol = "Accuracy over the items that have an image: overall, by domain and by topic."
    return create_question_task(
        items, metrics, protocol=protocol, paper_results={"paper": paper_results}
    )


def _read_rows(request: LoadRequest) -> Iterable[Row]:
    root = request.data_directory
    if root is None:
        split = "validation" if request.split == "val" else request.split
        return read_hub_rows("LightChen2333/M3CoT", split, request.image_directory)
    split = "dev" if request.split == "val" else request.split
    rows = [row for row in read_json_rows(find_file(root, f"{split}.jsonl")) if row.get("image")]
    files = [PureWindowsPath(row["image"]).name for row in rows]  # Accepts both separators.
    return add_image_paths(rows, files, root, "images")


def _create_item(row: Row) -> Item:
    return Item(
        id=row["id"],
        images=[row["image"]],
        question=f"{row.get('context') or ''}\n{row['question']}".strip(),
        options=row["choices"],
        answer=[ascii_uppercase.index(row["answer"])],
        tags={"domain": row["domain"], "topic": row["topic"]},
    )


_SOURCE = "github.com/LightChen233/M3CoT, or the Hub's LightChen2333/M3CoT"
_LAYOUT = "test.jsonl, dev.jsonl, train.jsonl and images/"
_SPLITS = ("test", "val", "train")
BENCHMARKS = [Benchmark("m3cot", _load_task, _SOURCE, _LAYOUT, _SPLITS, on_hub=True)]
