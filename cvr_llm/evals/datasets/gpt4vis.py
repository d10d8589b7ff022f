"""The 16 classification datasets of GPT4Vis (Wu et al., 2023). `test` is the split it reports."""

from pathlib import Path
from typing import Any

from cvr_llm.config import PAPER_CLIP
from cvr_llm.evals.datasets import layouts
from cvr_llm.evals.datasets.benchmark import Benchmark, LoadRequest
from cvr_llm.evals.datasets.files import find_paths
from cvr_llm.evals.datasets.layouts import CoOpReader, LabeledDataset, LayoutReader, ListReader
from cvr_llm.evals.scorers import ClassificationScorer
from cvr_llm.evals.solvers.classification import ClassificationSolver
from cvr_llm.evals.task import PaperResults, Task

_PAPER_METHODS = ("name", "template", "descriptions", "template+descriptions", "viewer")

# Top-1/top-5 for each of _PAPER_METHODS: CLIP ViT-B/32 for the first four, GPT-4V for the last.
# Table 3 of the paper's first version has only top-1; its Table 2 adds top-5 for some methods.
_PAPER_TABLE = {
    "dtd":        "42.1/69.3  43.7  44.6       46.9/78.0  59.1/76.7",
    "eurosat":    "40.2/87.4  45.3  49.4/83.1  48.0       36.2/82.3",
    "sun397":     "59.2/88.1  62.0  57.7       63.3/91.0  57.7/70.5",
    "rafdb":      "22.4/76.6  24.2  45.8/90.6  34.5       58.5/87.9",
    "caltech101": "86.8/99.1  91.1  90.8       92.8/99.6  95.5/98.7",
    "imagenet":   "59.0/85.6  62.0  59.6       63.7/88.7  62.0/76.3",
    "aircraft":   "16.6/44.3  19.5  21.5       21.9/54.3  36.0/60.1",
    "flowers102": "61.6/77.6  67.0  71.8/89.6  70.1       70.6/78.1",
    "cars":       "58.9/90.8  60.4  53.0       61.2/92.5  58.3/74.0",
    "food101":    "78.0/95.1  80.5  80.0       80.8/96.1  80.1/87.0",
    "pets":       "79.9/96.3  87.4  87.4       89.3/99.7  92.6/99.1",
    "ucf101":     "59.9/83.1  61.5  69.4       69.9/93.1  81.6/91.1",
    "hmdb51":     "38.4/64.9  43.0  44.5       47.2/78.4  61.6/81.2",
    "k400":       "47.9/75.2  49.8  47.9       52.7/79.5  55.2/69.3",
    "ssv1":       " 2.2/7.9   -      3.0/10.6  -           4.6/11.3",
    "modelnet10": "42.9/84.8  40.1  47.8/86.1  42.0       66.6/90.9",
}  # fmt: skip

# The authors later reran GPT-4V with one sample per request, and corrected most of that column.
_CORRECTED_VIEWER = {"dtd": "57.7/83.35", "eurosat": "46.8/86.21", "aircraft": "56.59/80.83"}

_COOP_SOURCE = "github.com/KaiyangZhou/CoOp (DATASETS.md has the images and the split file)"
_ALL_SPLITS = ("test", "val", "train")
_RAFDB_CLASSES = ("Surprise", "Fear", "Disgust", "Happiness", "Sadness", "Anger", "Neutral")


def _parse_paper_results(name: str) -> PaperResults:
    cells = dict(zip(_PAPER_METHODS, _PAPER_TABLE[name].split(), strict=True))
    cells["viewer"] = _CORRECTED_VIEWER.get(name, cells["viewer"])
    return {
        method: dict(zip(("top1", "top5"), map(float, cell.split("/")), strict=False))
        for method, cell in cells.items()
        if cell != "-"
    }


def _describe_protocol(name: str, class_count: int) -> str:
    source = "that version too, and the authors have since corrected nearly all of its figures"
    if name in _CORRECTED_VIEWER:
        source = "the authors' corrected run"
    return (
        f"Top-1 and top-5 accuracy over {class_count} classes. The paper's figures are for the "
        f"whole test split: CLIP ViT-B/32's from its first version, and GPT-4V's from {source}."
    )


def _define_benchmark(
    name: str,
    read_dataset: LayoutReader,
    source: str,
    layout: str,
    splits: tuple[str, ...] = ("test", "train"),
    template: str | None = None,
) -> Benchmark:
    def load_task(request: LoadRequest) -> Task[Any]:
        assert request.data_directory
        dataset = read_dataset(request.data_directory, request.split)
        paths = (sample.path for sample in dataset.samples)
        has_frame_directories = next((path.is_dir() for path in paths if path.exists()), False)
        return Task(
            dataset,
            ClassificationSolver(frame_directories=has_frame_directories, template=template),
            ClassificationScorer(),
            protocol=_describe_protocol(name, len(dataset.labels)),
            paper_results=_parse_paper_results(name),
            paper_method="descriptions",
            paper_encoder=PAPER_CLIP,
        )

    return Benchmark(name, load_task, source, layout, splits, kind="recognition")


def _define_coop_benchmark(
    name: str, coop_name: str, *directories: str, template: str | None = None
) -> Benchmark:
    reader = CoOpReader(f"split_zhou_{coop_name}.json", directories)
    layout = f"{reader.split_file} and {directories[0]}/"
    return _define_benchmark(name, reader, _COOP_SOURCE, layout, _ALL_SPLITS, template)


def _read_pets(root: Path, split: str) -> LabeledDataset:
    """Use CoOp's split file if `root` has it, or else the official lists."""
    coop_reader = CoOpReader("split_zhou_OxfordPets.json", ("images",))
    if any(find_paths(root, coop_reader.split_file)):
        return coop_reader(root, split)
    list_reader = ListReader(
        {"test": "test.txt", "val": "val.txt", "train": "trainval.txt"},
        sample_pattern=r"(?P<file>\w+) (?P<key>\d+) \d+ \d+",
        classes="test.txt",
        class_pattern=r"(?P<name>\w+)_\d+ (?P<key>\d+) \d+ \d+",
        format_class_name=str.lower,
        directories=("images",),
        path_templates=("{}.jpg",),
    )
    return list_reader(root, split)


BENCHMARKS = [
    _define_coop_benchmark("dtd", "DescribableTextures", "images"),
    _define_coop_benchmark(
        "eurosat", "EuroSAT", "2750", "EuroSAT_RGB", template="a centered satellite photo of {}."
    ),
    _define_benchmark(
        "sun397",
        ListReader(
            {"test": "Testing_01.txt", "train": "Training_01.txt"},
            sample_pattern=r"/(?P<file>(?P<key>.+)/[^/]+)",
            classes="ClassName.txt",
            class_pattern=r"/(?P<key>\w/(?P<name>.+))",
            format_class_name=lambda path: " ".join(reversed(path.split("/"))),  # a/b -> "b a"
            directories=("SUN397",),
        ),
        source="vision.princeton.edu/projects/2010/SUN (the images and Partitions.zip)",
        layout="ClassName.txt, Testing_01.txt and SUN397/<letter>/<class>/",
    ),
    _define_benchmark(
        "rafdb",
        ListReader(
            dict.fromkeys(("test", "train"), "list_patition_label.txt"),  # sic
            sample_pattern=r"(?P<file>{split}_\d+)\.jpg\s+(?P<key>\d)",
            classes={str(number): name for number, name in enumerate(_RAFDB_CLASSES, start=1)},
            directories=("Image",),
            path_templates=("aligned/{}_aligned.jpg", "original/{}.jpg"),
        ),
        source="whdeng.cn/RAF/model1.html (on request)",
        layout="EmoLabel/list_patition_label.txt and Image/aligned/ or Image/original/",
    ),
    _define_coop_benchmark("caltech101", "Caltech101", "101_ObjectCategories"),
    _define_benchmark(
        "imagenet",
        layouts.read_imagenet,
        source="image-net.org (ILSVRC2012)",
        layout="val/<WordNet id>/*.JPEG, in 1,000 directories",
    ),
    _define_benchmark(
        "aircraft",
        ListReader(
            {split: f"images_variant_{split}.txt" for split in _ALL_SPLITS},
            sample_pattern=r"(?P<file>\d+) (?P<key>.+)",
            classes="variants.txt",
            directories=("images",),
            path_templates=("{}.jpg",),
        ),
        source="robots.ox.ac.uk/~vgg/data/fgvc-aircraft",
        layout="variants.txt, images_variant_test.txt and images/",
        splits=_ALL_SPLITS,
    ),
    _define_coop_benchmark("flowers102", "OxfordFlowers", "jpg"),
    _define_benchmark(
        "cars",
        CoOpReader("split_zhou_StanfordCars.json", ("stanford_cars",)),
        source=_COOP_SOURCE,
        layout="split_zhou_StanfordCars.json, cars_test/ and cars_train/",
        splits=_ALL_SPLITS,
    ),
    _define_coop_benchmark("food101", "Food101", "images"),
    _define_benchmark(
        "pets",
        _read_pets,
        source="robots.ox.ac.uk/~vgg/data/pets",
        layout="images/, and annotations/test.txt or (for val) CoOp's split_zhou_OxfordPets.json",
        splits=_ALL_SPLITS,
    ),
    _define_benchmark(
        "ucf101",
        ListReader(
            {"test": "testlist01.txt", "train": "trainlist01.txt"},
            sample_pattern=r"(?P<file>(?P<key>\w+)/\S+)( \d+)?",
            classes="classInd.txt",
            class_pattern=r"\d+ (?P<key>(?P<name>\w+))",
            directories=("UCF-101",),
        ),
        source="crcv.ucf.edu/data/UCF101.php (the videos and the recognition splits)",
        layout="ucfTrainTestlist/ and UCF-101/<Class>/*.avi",
    ),
    _define_benchmark(
        "hmdb51",
        layouts.read_hmdb51,
        source="the Serre Lab's HMDB page (hmdb51_org.rar and test_train_splits.rar)",
        layout="<class>/*.avi and a directory of <class>_test_split1.txt",
    ),
    _define_benchmark(
        "k400",
        layouts.read_kinetics,
        source="github.com/cvdfoundation/kinetics-dataset (lists: github.com/whwu95/Text4Vis)",
        layout=(
            "kinetics_video_val_se320.txt, kinetics_400_labels.csv, and clips or frame directories "
            "whose names begin with the YouTube id"
        ),
        splits=("test",),
    ),
    _define_benchmark(
        "ssv1",
        ListReader(
            {
                "test": "something-something-v1-validation.csv",
                "train": "something-something-v1-train.csv",
            },
            sample_pattern=r"(?P<file>\d+);(?P<key>.+)",
            classes="something-something-v1-labels.csv",
            format_class_name=lambda name: name.replace(",", ""),  # The paper's spelling.
            directories=("20bn-something-something-v1",),
        ),
        source="its publisher, TwentyBN (now Qualcomm)",
        layout="something-something-v1-{labels,validation}.csv and one frame directory per video",
    ),
    _define_benchmark(
        "modelnet10",
        layouts.read_modelnet,
        source="modelnet.cs.princeton.edu",
        layout="<class>/test/*.off and <class>/train/*.off",
    ),
]
