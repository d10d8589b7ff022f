"""Visual Commonsense Reasoning (Zellers et al., 2019): choose an answer, then its rationale."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import cycle
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from cvr_llm.errors import InputError
from cvr_llm.evals.datasets.base import QuestionDataset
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
    read_json,
    read_json_rows,
)
from cvr_llm.evals.datasets.splitting import shuffle_keys
from cvr_llm.evals.metrics import Metric
from cvr_llm.storage.atomic import write_atomically
from cvr_llm.storage.items import Item

# Percentages from the CVR-LLM paper, by `Method`: the full method and its three ablations.
# q_a scores the answer, qa_r the rationale given the gold answer, and q_ar both.
# CVR-LLM's two tables swap q_a and qa_r. `paper` follows Table 1, and Table 2 for q_ar.
_PAPER_RESULTS = {
    "base": {"q_a": 38.0, "qa_r": 37.0, "q_ar": 21.3},
    "caid": {"q_a": 43.9, "qa_r": 44.2, "q_ar": 22.9},
    "icl": {"q_a": 48.8, "qa_r": 49.2, "q_ar": 25.8},
    "icl retrieval=random": {"q_a": 45.1, "qa_r": 46.5, "q_ar": 22.5},
    "icl retrieval=text": {"q_a": 48.6, "qa_r": 48.9, "q_ar": 24.8},
    "icl retrieval=multimodal": {"q_a": 44.0, "qa_r": 46.3, "q_ar": 23.6},
    "paper": {"q_a": 52.9, "qa_r": 54.3, "q_ar": 30.4},
}
_BOX_COLORS = ("red", "blue", "green", "darkorange", "purple", "teal", "deeppink", "brown")


def _load_task(request: LoadRequest) -> QuestionTask:
    root = request.data_directory
    assert root
    rows = read_json_rows(find_file(root, f"{request.split.removesuffix('-tenth')}.jsonl"))
    if request.split.endswith("-tenth"):
        shuffled_ids = shuffle_keys((row["annot_id"] for row in rows), request.seed)
        selected_ids = set(shuffled_ids[: max(1, len(rows) // 10)])
        rows = [row for row in rows if row["annot_id"] in selected_ids]
    directory = find_media_directory(root, ["vcr1images"], [row["img_fn"] for row in rows])

    items: list[Item] = []
    image_writers = {}
    for row in rows:
        digest = sha256(row["img_fn"].encode()).hexdigest()[:24]
        annotated_path = str(request.image_directory / f"vcr-{digest}.jpg")
        image_writers[annotated_path] = partial(
            _draw_person_boxes, directory / row["img_fn"], directory / row["metadata_fn"], row
        )
        items += _create_items(row, annotated_path)
    metrics = [
        Metric("q_a", tags={"role": "answer"}),
        Metric("qa_r", tags={"role": "rationale"}),
        Metric("q_ar", by_group=True),
    ]
    protocol = (
        "With every person boxed and named in the image, choose the answer; in a separate "
        "question that states the gold answer, choose its rationale."
    )
    task = create_question_task(items, metrics, protocol=protocol, paper_results=_PAPER_RESULTS)
    return replace(task, dataset=QuestionDataset(items, image_writers))


def _create_items(row: Row, image: str) -> Iterator[Item]:
    names = get_object_names(row["objects"])
    question = join_tokens(row["question"], names)
    answer = join_tokens(row["answer_choices"][row["answer_label"]], names)
    questions = {
        "answer": question,
        "rationale": f'{question} The answer is "{answer}" Which reason best explains that answer?',
    }
    for role, text in questions.items():
        yield Item(
            id=f"{row['annot_id']}/{role}",
            images=[image],
            question=text,
            options=[join_tokens(tokens, names) for tokens in row[f"{role}_choices"]],
            answer=[row[f"{role}_label"]],
            tags={"group": row["annot_id"], "role": role},
        )


def get_object_names(object_classes: list[str]) -> list[str]:
    """Return how the text refers to each detected object: "Person1", "the cup"."""
    return [
        f"Person{number}" if object_class == "person" else f"the {object_class}"
        for number, object_class in enumerate(object_classes, start=1)
    ]


def join_tokens(tokens: list[str | list[int]], names: list[str]) -> str:
    """Join `tokens` into a sentence. A token is a word, or a list of indices into `names`."""
    words = (
        token if isinstance(token, str) else " and ".join(dict.fromkeys(names[i] for i in token))
        for token in tokens
    )
    # Rejoin contractions, drop an object's "the" after a determiner, and attach punctuation.
    text = re.sub(r" ' (s|t|m|d|re|ve|ll)\b", r"'\1", " ".join(words))
    text = re.sub(r"\b([Tt]he|[Aa]n?|[Tt]h(?:is|at)|[Hh](?:is|er)|[Tt]heir) the\b", r"\1", text)
    return re.sub(r" ([.,?!;:])", r"\1", text)


def _draw_person_boxes(image_path: Path, metadata_path: Path, row: Row, output_path: Path) -> None:
    """Box and name every person. Marking only those in the options would leak the answer."""
    try:
        boxes = read_json(metadata_path)["boxes"]
        image = Image.open(image_path).convert("RGB")
    except OSError, InputError, KeyError:
        return  # The row's questions then fail with a missing image, and the run continues.
    font_size = max(12, image.height // 24)  # Legible after a model downscales the image.
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(font_size)
    names = get_object_names(row["objects"])
    for object_class, name, box, color in zip(row["objects"], names, boxes, cycle(_BOX_COLORS)):
        if object_class == "person":
            draw.rectangle(box[:4], outline=color, width=font_size // 6)
            corner = (max(0, min(box[0], image.width - font.getlength(name))), max(0, box[1]))
            draw.rectangle(draw.textbbox(corner, name, font, anchor="lt"), fill=color)
            draw.text(corner, name, "white", font, anchor="lt")
    with write_atomically(output_path) as temp_path:
        image.save(temp_path, "JPEG", quality=92)


_SOURCE = "visualcommonsense.com (vcr1annots.zip and vcr1images.zip)"
_LAYOUT = "val.jsonl, train.jsonl and vcr1images/<movie>/ with each image's .jpg and .json"
BENCHMARKS = [Benchmark("vcr", _load_task, _SOURCE, _LAYOUT, ("val-tenth", "val", "train"))]
