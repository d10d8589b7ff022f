"""Winoground (Thrush et al., 2022): match two images with two captions of the same words."""

from collections.abc import Iterable, Iterator

from cvr_llm.evals.datasets.benchmark import (
    Benchmark,
    LoadRequest,
    QuestionTask,
    create_question_task,
)
from cvr_llm.evals.datasets.files import Row, find_file, find_media_directory, read_json_rows
from cvr_llm.evals.datasets.hub import read_hub_rows
from cvr_llm.evals.metrics import Metric
from cvr_llm.storage.items import Item

# Percentages from the CVR-LLM paper: the full method, its ablations and the other retrieval modes.
_PAPER_RESULTS = {
    "base": {"text": 28.7, "image": 26.2, "group": 16.0},
    "caid": {"text": 31.5, "image": 30.0, "group": 19.7},
    "icl": {"text": 39.0, "image": 29.2, "group": 22.0},
    "icl retrieval=random": {"text": 35.0, "image": 22.5, "group": 18.5},
    "icl retrieval=text": {"text": 29.5, "image": 30.0, "group": 20.0},
    "icl retrieval=multimodal": {"text": 27.5, "image": 25.0, "group": 17.5},
    "paper": {"text": 43.5, "image": 35.0, "group": 26.5},
}


def _load_task(request: LoadRequest) -> QuestionTask:
    items = [item for row in _read_rows(request) for item in _create_items(row)]
    metrics = [Metric(role, tags={"role": role}, by_group=True) for role in ("text", "image")]
    metrics.append(Metric("group", by_group=True))
    protocol = (
        "Four separate two-way choices per example, a caption for each image and an image "
        "for each caption, so chance on the group score is 6.25%, not the official 16.67%."
    )
    return create_question_task(items, metrics, protocol=protocol, paper_results=_PAPER_RESULTS)


def _read_rows(request: LoadRequest) -> Iterable[Row]:
    root = request.data_directory
    if root is None:
        return read_hub_rows("facebook/winoground", "test", request.image_directory)
    rows = read_json_rows(find_file(root, "examples.jsonl"))
    directory = find_media_directory(root, ["images"], [f"{row['image_0']}.png" for row in rows])
    for row in rows:
        for column in ("image_0", "image_1"):
            row[column] = str(directory / f"{row[column]}.png")
    return rows


def _create_items(row: Row) -> Iterator[Item]:
    """Yield four questions: choose a caption for each image, and an image for each caption."""
    images, captions = [row["image_0"], row["image_1"]], [row["caption_0"], row["caption_1"]]
    example_id = str(row["id"])
    for index in (0, 1):
        yield Item(
            id=f"{example_id}/text-{index}",
            images=[images[index]],
            question="Which caption describes the picture?",
            options=captions,
            answer=[index],
            tags={"group": example_id, "role": "text"},
        )
        yield Item(
            id=f"{example_id}/image-{index}",
            images=images,
            question=f'Which picture does this caption describe: "{captions[index]}"?',
            pick=1,
            answer=[index],
            tags={"group": example_id, "role": "image"},
        )


_SOURCE = "the Hub's facebook/winoground (gated)"
_LAYOUT = "examples.jsonl and images/ex_N_img_N.png"
BENCHMARKS = [Benchmark("winoground", _load_task, _SOURCE, _LAYOUT, on_hub=True)]
