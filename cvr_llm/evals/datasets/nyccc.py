"""The New Yorker Cartoon Caption Contest (Hessel et al., 2023): match and rank captions."""

from collections.abc import Iterable
from string import ascii_uppercase

from cvr_llm.evals.datasets.benchmark import (
    Benchmark,
    LoadRequest,
    QuestionTask,
    create_question_task,
)
from cvr_llm.evals.datasets.files import Row, add_image_paths, find_file, read_json
from cvr_llm.evals.datasets.hub import read_hub_rows
from cvr_llm.evals.metrics import Metric
from cvr_llm.storage.items import Item

_QUESTIONS = {
    "matching": "Which caption was written for this cartoon?",
    "ranking": "Which caption is the funnier one for this cartoon?",
}
_FILE_STEMS = {"matching": "contest_matching", "ranking": "quality_ranking"}
# Percentages from the CVR-LLM paper: the full method, its ablations and the other retrieval modes.
_PAPER_RESULTS = {
    "base": {"matching": 41.8, "crowd_acc": 41.3, "ny_acc": 46.0},
    "caid": {"matching": 51.5, "crowd_acc": 48.7, "ny_acc": 53.6},
    "icl": {"matching": 48.0, "crowd_acc": 47.6, "ny_acc": 52.9},
    "icl retrieval=random": {"matching": 44.4, "crowd_acc": 46.6, "ny_acc": 50.3},
    "icl retrieval=text": {"matching": 47.5, "crowd_acc": 46.4, "ny_acc": 51.2},
    "icl retrieval=multimodal": {"matching": 45.5, "crowd_acc": 43.7, "ny_acc": 49.8},
    "paper": {"matching": 60.6, "crowd_acc": 57.4, "ny_acc": 63.1},
}


def _load_task(request: LoadRequest) -> QuestionTask:
    split, _, fold = request.split.partition("-")
    items = []
    for subtask in _QUESTIONS:
        for index, row in enumerate(_read_rows(request, subtask, split, fold)):
            items.append(_create_item(subtask, index, row))
    metrics = [Metric(name, tags={"subset": name}) for name in ("matching", "crowd_acc", "ny_acc")]
    protocol = (
        f"From pixels, on fold {fold or 0} alone: match one of five captions, and choose the "
        "one of two that the crowd or the editors preferred."
    )
    return create_question_task(items, metrics, protocol=protocol, paper_results=_PAPER_RESULTS)


def _read_rows(request: LoadRequest, subtask: str, split: str, fold: str) -> Iterable[Row]:
    """Return the rows with the Hub's column names, whichever source they come from."""
    root = request.data_directory
    if root is None:
        config = f"{subtask}_from_pixels" + (f"_{fold}" if fold else "")
        split = "validation" if split == "val" else split
        return read_hub_rows(_HUB_REPO, split, request.image_directory, config)
    path = find_file(root, f"{_FILE_STEMS[subtask]}_split={fold or 0}_cleaned.json")
    rows = read_json(path)[split]
    for row in rows:
        choices = row["choices"] if subtask == "matching" else [row["A"], row["B"]]
        row["caption_choices"] = [c if isinstance(c, str) else c["clean_caption"] for c in choices]
        row["label"] = row["correct_idx" if subtask == "matching" else "label"]
    files = [f"{row['contest_number']}.jpeg" for row in rows]
    return add_image_paths(rows, files, root, "all_contest_images")


def _create_item(subtask: str, index: int, row: Row) -> Item:
    subset, label = subtask, row["label"]
    if subtask == "ranking":  # The winner was chosen by the crowd or by the New Yorker's editors.
        subset = "crowd_acc" if row["winner_source"] == "crowd_winner" else "ny_acc"
    return Item(
        id=f"{subtask}-{index}",
        images=[row["image"]],
        question=_QUESTIONS[subtask],
        options=row["caption_choices"],
        answer=[ascii_uppercase.index(label) if isinstance(label, str) else label],
        tags={"subset": subset},
    )


_HUB_REPO = "jmhessel/newyorker_caption_contest"
_SOURCE = f"github.com/jmhessel/caption_contest_corpus, or the Hub's {_HUB_REPO}"
_LAYOUT = (
    "contest_matching_split=N_cleaned.json, quality_ranking_split=N_cleaned.json "
    "and all_contest_images/<contest>.jpeg"
)
_SPLITS = ("test", "val", "train", "test-1", "test-2", "test-3", "test-4")  # <split>-<fold>
BENCHMARKS = [Benchmark("nyccc", _load_task, _SOURCE, _LAYOUT, _SPLITS, on_hub=True)]
