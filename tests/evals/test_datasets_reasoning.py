"""Each reasoning loader, on a small dataset in the official layout."""

import csv
import json
import random
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image

from cvr_llm.errors import FatalError, InputError
from cvr_llm.evals.datasets.registry import load_task
from cvr_llm.evals.datasets.vcr import get_object_names, join_tokens
from tests.evals.helpers import compute_estimates, create_results, write_json_lines

CANDIDATES = ["kettle", "otter", "violin", "cactus", "igloo"]
HIDDEN_TEXT = "giveaway"


def encode_png(brightness=255):
    Image.new("L", (120, 90), brightness).save(encoded := BytesIO(), "PNG")
    return encoded.getvalue()


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        for row in rows:
            writer.writerow({k: json.dumps(v) if type(v) is list else v for k, v in row.items()})


def write_winogavil(data, n, images=True):
    row = {"cue": "north", "candidates": CANDIDATES, "associations": ["igloo", "otter"]}
    write_csv(data / "game_5_6.csv", [row | {"ID": i} for i in range(n)])
    captions = [{"img_name": name, "caption": f"scene {i}"} for i, name in enumerate(CANDIDATES)]
    write_csv(data / "ofa_image_caption_predictions.csv", captions)
    for name in CANDIDATES if images else []:
        write_file(data / f"winogavil_images/{name}.jpg", encode_png())


def write_winoground(data, n):
    row = {"caption_0": "a cup on a box", "caption_1": "a box on a cup", "tag": HIDDEN_TEXT}
    row |= {"image_0": "ex_0_img_0", "image_1": "ex_0_img_1"}
    write_json_lines(data / "data/examples.jsonl", [row | {"id": i} for i in range(n)])
    for side in (0, 1):
        write_file(data / f"data/images/ex_0_img_{side}.png", encode_png())


def write_whoops(data, n):
    row = {"designer_explanation": HIDDEN_TEXT, "crowd_explanations": ["Ice melts.", ""]}
    write_csv(data / "whoops_dataset.csv", [row | {"image_id": f"i{i}"} for i in range(n)])
    for i in range(n):
        write_file(data / f"whoops_images/i{i}.png", encode_png())


def write_vcr(data, n):
    row = {
        "objects": ["cup", "person"],
        "question": ["Why", "is", [1], "holding", [0], "?"],
        "answer_choices": [[word, "."] for word in ("Cold", "Thirst", "Habit", "Pride")],
        "answer_label": 1,
        "rationale_choices": [["Reason", str(i)] for i in range(4)],
        "rationale_label": 3,
        "rationale_orig": HIDDEN_TEXT,
        "metadata_fn": "film/still.json",
    }
    rows = [row | {"annot_id": f"val-{i}", "img_fn": f"film/{i % 10}.jpg"} for i in range(10 * n)]
    write_json_lines(data / "vcr1annots/val.jsonl", rows)
    write_file(
        data / "vcr1images/film/still.json", {"boxes": [[2, 2, 20, 20, 1], [40, 20, 100, 80, 1]]}
    )
    for i in range(10):
        write_file(data / f"vcr1images/film/{i}.jpg", encode_png())


def write_nyccc(data, n):
    choices = [{"clean_caption": f"Joke {i}", "source": HIDDEN_TEXT} for i in range(5)]
    match = {"contest_number": 49, "choices": choices, "correct_idx": 2}
    rank = {"contest_number": 49, "A": choices[0], "B": choices[1], "label": "B"}
    ranks = [rank | {"winner_source": s} for s in ("crowd_winner", "official_winner")]
    write_file(data / "tasks/contest_matching_split=0_cleaned.json", {"test": [match] * n})
    write_file(data / "tasks/quality_ranking_split=0_cleaned.json", {"test": ranks * n})
    write_file(data / "all_contest_images/49.jpeg", encode_png())


M3COT = {"context": "", "question": "Which?", "choices": ["1", "2", "3"], "answer": "C"}
M3COT |= {"rationale": HIDDEN_TEXT, "domain": "mathematics", "topic": "algebra"}


def write_m3cot(data, n):
    rows = [M3COT | {"id": f"m-{i}", "image": "data\\images\\m.png"} for i in range(n)]
    write_json_lines(data / "data/test.jsonl", [*rows, M3COT | {"id": "blind", "image": None}])
    write_file(data / "data/images/m.png", encode_png())


CHANCE = {
    write_winogavil: {"jaccard": 30},
    write_winoground: {"text": 25, "image": 25, "group": 6.25},
    write_whoops: {"judge_rate": None},
    write_vcr: {"q_a": 25, "qa_r": 25, "q_ar": 6.25},
    write_nyccc: {"matching": 20, "crowd_acc": 50, "ny_acc": 50},
    write_m3cot: dict.fromkeys(["accuracy", "accuracy/mathematics", "accuracy/algebra"], 100 / 3),
}


@pytest.fixture
def build_task(tmp_path):
    def build(write_files, n=3, **options):
        write_files(tmp_path, n, **options)
        name = write_files.__name__.removeprefix("write_")
        return load_task(name, data=tmp_path, image_directory=tmp_path / "work")

    return build


def get_model_input(item):
    return " ".join([item.question, *item.options, *item.descriptions])


@pytest.mark.parametrize("write_files", CHANCE)
def test_gold_scores_100_and_failure_scores_0(build_task, write_files):
    task = build_task(write_files)
    answers = {item.id: item.answer for item in task.dataset.samples}
    gold, failed = create_results(answers, accepted=True), create_results(dict.fromkeys(answers))
    for results, expected in [(gold, 100), (failed, 0)]:
        assert compute_estimates(task, results) == dict.fromkeys(CHANCE[write_files], expected)


@pytest.mark.parametrize("write_files", [m for m in CHANCE if m is not write_whoops])
def test_random_choices_score_chance(build_task, write_files):
    task, rng = build_task(write_files, n=1000), random.Random(0)
    choices = {
        item.id: rng.sample(range(item.candidate_count), item.pick or 1)
        for item in task.dataset.samples
    }
    results = create_results(choices)
    assert compute_estimates(task, results, "chance") == pytest.approx(CHANCE[write_files])
    assert compute_estimates(task, results) == pytest.approx(CHANCE[write_files], abs=4)


@pytest.mark.parametrize("write_files", CHANCE)
def test_items_have_images_and_leak_no_target(build_task, write_files):
    for item in build_task(write_files).dataset.prepare_items():
        assert all(Path(image).is_file() for image in item.images)
        assert not any(word in get_model_input(item) for word in [HIDDEN_TEXT, *CANDIDATES])


def test_winogavil_falls_back_to_captions(build_task):
    task = build_task(write_winogavil, images=False)
    item = task.dataset.samples[0]
    assert [item.descriptions[index] for index in item.answer] == ["scene 1", "scene 4"]
    assert "captions" in task.protocol


@pytest.mark.parametrize(("write_files", "questions"), [(write_winoground, 4), (write_vcr, 2)])
def test_limit_keeps_groups_and_is_nested(build_task, write_files, questions):
    dataset = build_task(write_files, n=20).dataset
    two, five = ({item.id for item in dataset.select_subset(n, seed=1).samples} for n in (2, 5))
    assert (len(two), len(five)) == (2 * questions, 5 * questions)
    assert two < five != {item.id for item in dataset.select_subset(5, seed=2).samples}


def test_vcr_gold_answer_only_in_rationale_question(build_task):
    answer, rationale = build_task(write_vcr, n=1).dataset.samples
    assert answer.question == "Why is Person2 holding the cup?"
    assert "Reason" not in get_model_input(answer)
    assert "Thirst." in rationale.question


def test_vcr_annotates_only_sampled_images(build_task, tmp_path):
    items = build_task(write_vcr, n=20).dataset.select_subset(1, seed=0).prepare_items()
    [annotated_path] = (tmp_path / "work").iterdir()
    assert items[0].images == [str(annotated_path)]
    image = Image.open(annotated_path)
    assert min(image.getpixel((40, 60))) < 100 < min(image.getpixel((2, 10)))


def test_vcr_join_tokens():
    tokens = [[0, 2], "can", "'", "t", "find", "the", [1], "."]
    names = get_object_names(["person", "dog", "person"])
    assert join_tokens(tokens, names) == "Person1 and Person3 can't find the dog."


def test_malformed_row_error_has_layout_help(tmp_path):
    write_csv(tmp_path / "whoops_dataset.csv", [{"name": "x"}])
    with pytest.raises(InputError, match=r"'image_id' is missing.*nlphuji/whoops"):
        load_task("whoops", data=tmp_path, image_directory=tmp_path)


DARK, LIGHT = ({"bytes": encode_png(brightness), "path": "igloo.png"} for brightness in (0, 255))
HUB_ROWS = {
    "winogavil": {
        "cue": "north",
        "candidates": CANDIDATES,
        "associations": ["igloo", "otter"],
        "candidate_images": [LIGHT] * 4 + [DARK],
    },
    "winoground": {"id": 0, "image_0": DARK, "image_1": LIGHT, "caption_0": "a", "caption_1": "b"},
    "whoops": {
        "image": DARK,
        "image_id": "i",
        "designer_explanation": "Odd.",
        "crowd_explanations": ["Very."],
    },
    "nyccc": {
        "image": DARK,
        "caption_choices": ["a", "b"],
        "label": "B",
        "winner_source": "crowd_winner",
    },
    "m3cot": M3COT | {"id": "m", "image": DARK},
}


@pytest.mark.parametrize("name", HUB_ROWS)
def test_hub_images_deduplicated_by_content(tmp_path, monkeypatch, name):
    import datasets

    table = datasets.Dataset.from_list([HUB_ROWS[name]])
    for column in {"image", "image_0", "image_1"} & HUB_ROWS[name].keys():
        table = table.cast_column(column, datasets.Image())
    if name == "winogavil":
        table = table.cast_column("candidate_images", datasets.List(datasets.Image()))
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: table)

    items = load_task(name, image_directory=tmp_path).dataset.samples
    files = {Path(image) for item in items for image in item.images}
    assert files == set(tmp_path.iterdir())
    assert len(files) == len({file.read_bytes() for file in files})
    assert Path(items[0].images[-1]).read_bytes() == DARK["bytes"]


def test_hub_loading_script_error_suggests_download(tmp_path, monkeypatch):
    script = tmp_path / "nlphuji" / "winogavil" / "winogavil.py"  # Shadows the Hub repository.
    script.parent.mkdir(parents=True)
    script.touch()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FatalError, match=r"loading script.*hf download nlphuji/winogavil.*--data"):
        load_task("winogavil", image_directory=tmp_path)


def test_hub_connection_error_suggests_data_option(tmp_path, monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError("offline")

    monkeypatch.setattr("datasets.load_dataset", raise_connection_error)
    with pytest.raises(FatalError, match=r"offline.*--data"):
        load_task("winoground", image_directory=tmp_path)
