"""WinoGAViL (Bitton et al., 2022): pick the k images that are associated with a cue word."""

import json
from collections.abc import Iterable
from pathlib import Path

from cvr_llm.errors import InputError
from cvr_llm.evals.datasets.benchmark import (
    Benchmark,
    LoadRequest,
    QuestionTask,
    create_question_task,
)
from cvr_llm.evals.datasets.files import (
    Row,
    find_file,
    find_media_directory,
    find_paths,
    parse_list,
    read_csv,
)
from cvr_llm.evals.datasets.hub import read_hub_rows
from cvr_llm.evals.metrics import JACCARD, Metric
from cvr_llm.storage.items import Item

_SPLIT_FILES = {"5-6": "game_5_6.csv", "10-12": "game_10_12.csv", "swow": "swow.csv"}
_CAPTIONS_FILE = "ofa_image_caption_predictions.csv"
# Percentages from the CVR-LLM paper: the full method, its ablations and the other retrieval modes.
_PAPER_JACCARD = {
    "base": {"5-6": 60.0, "10-12": 58.3, "swow": 78.4},
    "caid": {"5-6": 63.5, "10-12": 62.0, "swow": 73.7},
    "icl": {"5-6": 69.8, "10-12": 66.1, "swow": 80.9},
    "icl retrieval=random": {"5-6": 64.1, "10-12": 61.7, "swow": 80.7},
    "icl retrieval=text": {"5-6": 68.6, "10-12": 64.1, "swow": 82.8},
    "icl retrieval=multimodal": {"5-6": 66.3, "10-12": 62.8, "swow": 80.9},
    "paper": {"5-6": 74.7, "10-12": 73.2, "swow": 86.5},
}


def load_csv(path: Path) -> QuestionTask:
    """Load any CSV file with the official columns, such as one with published predictions."""
    rows = read_csv(path)
    if not rows or not {"ID", "cue", "candidates", "associations"} <= rows[0].keys():
        raise InputError(
            f"{path} needs WinoGAViL's columns: ID, cue, candidates, associations. For your own"
            " data, use an items file, or a directory with one subdirectory per class."
        )
    try:
        items = _create_local_items(rows, path.parent)
    except InputError:  # The images are missing, but scoring predictions does not read them.
        items = [_create_item(row, images=_get_image_paths(row, path.parent)) for row in rows]
    return _create_task(items, split="swow" if "cue_weight" in rows[0] else path.stem)


def _load_task(request: LoadRequest) -> QuestionTask:
    root, split = request.data_directory, request.split
    if root:
        fallback_files = [] if split == "swow" else ["winogavil_dataset.csv"]
        rows = read_csv(find_file(root, _SPLIT_FILES[split], *fallback_files))
        rows = [row for row in rows if _is_in_split(row, split)]
        return _create_task(_create_local_items(rows, root), split)
    if split == "swow":
        raise InputError("The swow split is not in the Hub dataset: pass --data.")
    hub_rows = read_hub_rows("nlphuji/winogavil", "test", request.image_directory)
    items = [
        _create_item({"ID": index} | row, images=row["candidate_images"])
        for index, row in enumerate(hub_rows)
        if _is_in_split(row, split)
    ]
    return _create_task(items, split)


def _is_in_split(row: Row, split: str) -> bool:
    """The splits "5-6" and "10-12" are named after their rows' numbers of candidates."""
    return split == "swow" or str(len(parse_list(row["candidates"]))) in split.split("-")


def _create_local_items(rows: list[Row], root: Path) -> list[Item]:
    """Use the images below `root`, or the published captions if there are no images."""
    files = sorted({f"{name}.jpg" for row in rows for name in parse_list(row["candidates"])})
    try:
        directory = find_media_directory(root, ("winogavil_images", "images"), files)
    except InputError:
        captions_path = next(find_paths(root, _CAPTIONS_FILE), None)
        if captions_path is None:
            raise
        captions = {row["img_name"]: row["caption"] for row in read_csv(captions_path)}
        return [
            _create_item(row, descriptions=[captions[n] for n in parse_list(row["candidates"])])
            for row in rows
        ]
    return [_create_item(row, images=_get_image_paths(row, directory)) for row in rows]


def _get_image_paths(row: Row, directory: Path) -> list[str]:
    return [str(directory / f"{name}.jpg") for name in parse_list(row["candidates"])]


def _create_item(row: Row, *, images: Iterable[str] = (), descriptions: Iterable[str] = ()) -> Item:
    # A candidate's name describes its image, so the names must not appear in the question.
    candidates, associations = parse_list(row["candidates"]), parse_list(row["associations"])
    return Item(
        id=str(row["ID"]),
        images=list(images),
        descriptions=list(descriptions),
        question=f'Which pictures are most closely associated with the word "{row["cue"]}"?',
        pick=len(associations),
        answer=sorted(map(candidates.index, associations)),
        tags={"candidates": json.dumps(candidates)},
    )


def _create_task(items: list[Item], split: str) -> QuestionTask:
    uses_captions = any(item.descriptions for item in items)
    inputs = "the published OFA captions of the images" if uses_captions else "the images"
    paper_results = {
        variant: {"jaccard": by_split[split]}
        for variant, by_split in _PAPER_JACCARD.items()
        if split in by_split
    }
    return create_question_task(
        items,
        [Metric("jaccard", JACCARD)],
        name="winogavil",
        split=split,
        protocol=f"Given k and {inputs}, pick k; score the mean Jaccard index with the gold k.",
        paper_results=paper_results,
    )


_SOURCE = "github.com/WinoGAViL/WinoGAViL-experiments, or the Hub's nlphuji/winogavil"
_LAYOUT = (
    f"{', '.join(_SPLIT_FILES.values())}, and winogavil_images/<candidate>.jpg or {_CAPTIONS_FILE}"
)
_SPLITS = tuple(_SPLIT_FILES)
BENCHMARKS = [Benchmark("winogavil", _load_task, _SOURCE, _LAYOUT, _SPLITS, on_hub=True)]
