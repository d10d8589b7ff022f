"""Each recognition layout, on a small dataset: real list files, and empty media files."""

import json

import pytest

from cvr_llm.errors import InputError
from cvr_llm.evals.datasets.registry import get_benchmarks, load_task

BENCHMARKS = get_benchmarks()


def write_files(data, files):
    for name, content in files.items():
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).write_text(content)


def create_coop_layout(title, directory, file="b/1.jpg"):
    splits = {"train": [["a/1.jpg", 0, "first"]], "val": [], "test": [[file, 1, "yin_yang"]]}
    return {f"split_zhou_{title}.json": json.dumps(splits)}, f"{directory}/{file}", "yin yang"


# name -> the lists, the one test file, and its class
LAYOUTS = {
    "dtd": create_coop_layout("DescribableTextures", "dtd/images"),
    "eurosat": create_coop_layout("EuroSAT", "EuroSAT_RGB"),
    "caltech101": create_coop_layout("Caltech101", "101_ObjectCategories"),
    "flowers102": create_coop_layout("OxfordFlowers", "jpg", "image_00001.jpg"),
    "cars": create_coop_layout("StanfordCars", ".", "cars_test/00001.jpg"),
    "food101": create_coop_layout("Food101", "food-101/images"),
    "sun397": (
        {
            "SUN397/ClassName.txt": "/a/abbey\n/b/bow_window/outdoor\n",
            "Partitions/Testing_01.txt": "/b/bow_window/outdoor/sun_x.jpg\n",
        },
        "SUN397/b/bow_window/outdoor/sun_x.jpg",
        "outdoor bow window",
    ),
    "rafdb": (
        {"basic/EmoLabel/list_patition_label.txt": "train_00001.jpg 5\ntest_0001.jpg 4\n"},
        "basic/Image/original/test_0001.jpg",
        "Happiness",
    ),
    "aircraft": (
        {"data/variants.txt": "A310\nDHC 8\n", "data/images_variant_test.txt": "0042 DHC 8\n"},
        "data/images/0042.jpg",
        "DHC 8",
    ),
    "pets": (
        {"annotations/test.txt": "# header\nMaine_Coon_7 21 1 7\n"},
        "images/Maine_Coon_7.jpg",
        "maine coon",
    ),
    "ucf101": (
        {
            "ucfTrainTestlist/classInd.txt": "1 Archery\r\n2 YoYo\r\n",
            "ucfTrainTestlist/testlist01.txt": "YoYo/v_YoYo_g01_c01.avi\r\n",
        },
        "UCF-101/YoYo/v_YoYo_g01_c01.avi",
        "YoYo",
    ),
    "hmdb51": (
        {
            "splits/clap_test_split1.txt": "a.avi 1 \nb.avi 0 \n",
            "splits/ride_bike_test_split1.txt": "[c]!.avi 2 \n",
        },
        "ride_bike/[c]!.avi",
        "ride bike",
    ),
    "k400": (
        {
            "kinetics_400_labels.csv": "id,name\n0,abseiling\n1,air drumming\n",
            "kinetics_video_val_se320.txt": "-abcdefghij.mp4 1\n",
        },
        "val/-abcdefghij_000010_000020.mp4",
        "air drumming",
    ),
    "ssv1": (
        {
            "something-something-v1-labels.csv": "Holding something\nPiling this, that\n",
            "something-something-v1-validation.csv": "85;Piling this, that\n",
        },
        "20bn-something-something-v1/85/00001.jpg",
        "Piling this that",
    ),
    "modelnet10": (
        {"ModelNet10/bed/train/bed_0001.off": ""},
        "ModelNet10/night_stand/test/night_stand_0201.off",
        "night stand",
    ),
    "imagenet": (
        {f"images/val/n{number:08}/.keep": "" for number in range(1000)},
        "images/val/n00000001/ILSVRC2012_val_00000001.JPEG",
        "goldfish",
    ),
}


@pytest.mark.parametrize("name", [n for n, b in BENCHMARKS.items() if b.kind == "recognition"])
def test_official_layout_labels(tmp_path, name):
    lists, file, label = LAYOUTS[name]
    write_files(tmp_path, lists | {file: ""})
    task = load_task(name, data=tmp_path, image_directory=tmp_path)
    [sample] = task.dataset.samples
    assert task.solver.frame_directories == (name == "ssv1")
    assert sample.path == ((tmp_path / file).parent if name == "ssv1" else tmp_path / file)
    assert task.dataset.labels[sample.label] == label
    assert task.paper_results["viewer"].keys() == {"top1", "top5"}
    assert "first version" in task.protocol
    corrected = {"dtd": 57.7, "eurosat": 46.8, "aircraft": 56.59}
    assert ("corrected run" in task.protocol) == (name in corrected)
    assert name not in corrected or task.paper_results["viewer"]["top1"] == corrected[name]


@pytest.mark.parametrize("name", BENCHMARKS)
def test_empty_directory_error_has_source_and_layout(tmp_path, name):
    with pytest.raises(InputError) as error:
        load_task(name, data=tmp_path, image_directory=tmp_path)
    assert BENCHMARKS[name].source in str(error.value)
    assert BENCHMARKS[name].layout in str(error.value)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("val", "Splits with rows: test"),
        ("train", "None of the 1 listed"),
        ("dev", "expected test, val, train"),
    ],
)
def test_unusable_split_error(tmp_path, split, message):
    lists, file, _ = LAYOUTS["dtd"]
    write_files(tmp_path, lists | {file: ""})
    with pytest.raises(InputError, match=message):
        load_task("dtd", data=tmp_path, split=split, image_directory=tmp_path)


def test_missing_listed_file_is_kept(tmp_path):
    lists, file, _ = LAYOUTS["aircraft"]
    write_files(
        tmp_path, lists | {file: "", "data/images_variant_test.txt": "0042 DHC 8\n7 A310\n"}
    )
    samples = load_task("aircraft", data=tmp_path, image_directory=tmp_path).dataset.samples
    assert [sample.path.exists() for sample in samples] == [True, False]


def test_class_directories(tmp_path):
    files = ["cat/a.jpg", "cat/notes.txt", "sea_lion/deep/b.png", ".git/c.jpg", "loose.jpg"]
    write_files(tmp_path, dict.fromkeys(files, ""))
    dataset = load_task(str(tmp_path), image_directory=tmp_path).dataset
    assert dataset.labels == ["cat", "sea lion"]
    assert {s.id: s.label for s in dataset.samples} == {"cat/a.jpg": 0, "sea_lion/deep/b.png": 1}
    assert len(dataset.select_subset(1, seed=0).samples) == 1


def test_split_directories_require_split_option(tmp_path):
    write_files(
        tmp_path, dict.fromkeys(["train/cat/a.jpg", "test/cat/b.jpg", "test/dog/c.jpg"], "")
    )
    with pytest.raises(InputError, match="look like splits"):
        load_task(str(tmp_path), image_directory=tmp_path)
    assert load_task(str(tmp_path), split="test", image_directory=tmp_path).dataset.labels == [
        "cat",
        "dog",
    ]
