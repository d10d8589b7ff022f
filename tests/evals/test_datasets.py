import random
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.errors import InputError
from cvr_llm.evals.datasets.registry import load_task
from cvr_llm.evals.datasets.splitting import shuffle_candidates, split_by_image
from cvr_llm.storage.items import Item
from tests.evals.helpers import compute_estimates, create_results, write_json_lines

QUESTION = {"images": ["a", "b", "c"], "question": "?"}


def load_rows(directory, *rows):
    path = write_json_lines(directory / "items.jsonl", [QUESTION | row for row in rows])
    return load_task(str(path), directory)


@pytest.mark.parametrize(
    ("row", "metrics"),
    [
        ({"pick": 1, "answer": 0}, ["accuracy"]),
        ({"pick": 2, "answer": [0, 1]}, ["accuracy", "jaccard"]),
        ({"pick": 1, "answer": 0, "tags": {"topic": "Food"}}, ["accuracy", "accuracy/food"]),
        ({"references": ["Because."]}, ["judge_rate", "match"]),
    ],
)
def test_items_file_metrics(tmp_path, row, metrics):
    assert list(compute_estimates(load_rows(tmp_path, row), create_results({"1": None}))) == metrics


def test_item_without_target_rejected(tmp_path):
    with pytest.raises(InputError, match='item "2" has no "answer"'):
        load_rows(tmp_path, {"pick": 1, "answer": 0}, {"pick": 1})


def test_unknown_target_lists_benchmarks(tmp_path):
    with pytest.raises(InputError, match=r"winogavil.*modelnet10"):
        load_task("eurosta", image_directory=tmp_path)


def create_items(image_lists):
    return [
        Item(id=str(n), descriptions=list(map(str, images)), question="?")
        for n, images in enumerate(image_lists)
    ]


def test_split_small_components_keeps_all_items():
    items = create_items([n // 2] for n in range(200))
    partitions = split_by_image(items, seed=0)
    assert {name: len(partition) for name, partition in partitions.items()} == {
        "train": 160,
        "val": 20,
        "test": 20,
    }
    assert partitions == split_by_image(items, seed=0) != split_by_image(items, seed=1)


def test_split_large_component_keeps_ratio():
    rng = random.Random(0)
    partitions = split_by_image(create_items(rng.sample(range(900), 4) for _ in range(500)), seed=0)
    kept_count = sum(map(len, partitions.values()))
    assert kept_count > 300
    assert [len(partition) / kept_count for partition in partitions.values()] == pytest.approx(
        [0.8, 0.1, 0.1], abs=0.02
    )


@given(
    st.lists(st.lists(st.integers(0, 99), min_size=1, max_size=3), min_size=1, max_size=80),
    st.integers(),
)
def test_split_partitions_are_disjoint(image_lists, seed):
    items = [
        item.model_copy(update={"tags": {"group": f"g{int(item.id) // 2}"}})
        for item in create_items(image_lists)
    ]
    partitions = split_by_image(items, seed)
    keys = [
        {x for i in partition for x in (*i.visual_inputs, i.tags["group"])}
        for partition in partitions.values()
    ]
    assert partitions["train"]
    assert all(a.isdisjoint(b) for a, b in combinations(keys, 2))


@given(st.integers(2, 8), st.integers(), st.data())
def test_shuffle_candidates_preserves_answer(option_count, seed, data):
    options = [f"option {index}" for index in range(option_count)]
    answer = data.draw(st.integers(0, option_count - 1))
    item = Item(id="1", options=options, answer=[answer], **QUESTION)
    shuffled, order = shuffle_candidates(item, seed)
    assert shuffled.options == [options[index] for index in order]
    assert shuffled.options[shuffled.answer[0]] == options[answer]
