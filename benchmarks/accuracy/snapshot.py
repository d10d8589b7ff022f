"""Record the outputs of every job on a fixed sample, to check that a refactoring changes none.

Run it on two commits on the same machine, and compare the two output directories with `diff -r`.
It uses only the documented command line, the default models and an empty cache.
"""

import argparse
import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

from cvr_llm.cli.main import run

CLASSES = ("airplanes", "bonsai", "butterfly", "chair", "kangaroo", "watch")
IMAGES_PER_CLASS = 4
LABELS = ("--labels", ",".join(CLASSES))
SMALL_REASONER = ("--reasoner", "hf:HuggingFaceTB/SmolLM2-135M-Instruct")
TABLE = Path("rows.jsonl")
OUT = ("--out", str(TABLE))
OPTIONS = ("-o", "tea", "-o", "espresso", "-o", "milk")
ASK_COFFEE = ("ask", "sample:coffee", "--json", "-q")

JOBS = {
    "classify": ["classify", "photos", *LABELS, *OUT],
    "classify-none": ["classify", "photos", "--labels", "chair,watch", "--allow-none", *OUT],
    "classify-template": ["classify", "photos", *LABELS, "--method", "template", *OUT],
    "classify-examples": ["classify", "photos", *LABELS, "--examples", "examples", *OUT],
    "classify-shapes": ["classify", "shapes", "--labels", "chair,table,rabbit", *OUT],
    "tags": ["classify", "photos/chair", "--labels", "chair,person,wood", "--tags", *OUT],
    "moments": ["classify", "videos", "--labels", "sport,cosmetics,music", "--moments", *OUT],
    "find": ["find", "an insect", "photos", "videos", *OUT],
    "find-like": ["find", "--like", "examples/watch", "photos", *OUT],
    "find-text": ["find", "Quillfeather", "documents", "--text", *OUT],
    "ask-open": [*ASK_COFFEE, "What is in the cup?"],
    "ask-count": [*ASK_COFFEE, "How many spoons are there?"],
    "ask-choice": [*ASK_COFFEE, "What is in the cup?", *OPTIONS],
    "ask-position": [*ASK_COFFEE, "What is on the right?", "-o", "a spoon", "-o", "a cat"],
    "ask-pick": ["ask", "sample:cat", "sample:rocket", "-q", "A pet?", "--pick", "1", "--json"],
    "ask-paper": [*ASK_COFFEE, "What is it?", *OPTIONS, "--method", "paper", *SMALL_REASONER],
    "each": ["ask", "examples/chair", "--each", "-q", "What is this?", "--json"],
    "judge": ["judge", "A red cup.", "A cup.", "-q", "What colour?", "--json", *SMALL_REASONER],
    "eval": ["eval", "photos", "--method", "template", "--out", "run"],
}


def copy_sample(data_directory: Path) -> None:
    """Copy the sample's files from `data_directory` into the working directory."""
    for name in CLASSES:
        paths = sorted(data_directory.glob(f"caltech101/**/{name}/*.jpg"))
        splits = {"examples": paths[:1], "photos": paths[1 : 1 + IMAGES_PER_CLASS]}
        for directory, selected in splits.items():
            copy_files(selected, Path(directory, name))
    copy_files(sorted(data_directory.glob("ucf101/**/*.avi"))[:2], Path("videos"))
    copy_files(sorted(data_directory.glob("formats/**/*.ply"))[:2], Path("shapes"))
    copy_files(sorted(data_directory.glob("cases/*footer.pdf")), Path("documents"))


def copy_files(paths: list[Path], directory: Path) -> None:
    directory.mkdir(parents=True)
    for path in paths:
        shutil.copyfile(path, directory / path.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory of docs/results.md")
    parser.add_argument("out", type=Path, help="a directory for one output file a job")
    parser.add_argument("--job", action="append", choices=JOBS, help="default: all")
    parser.add_argument("--converted", type=Path, help="reuse the converted models in here")
    arguments = parser.parse_args()
    data_directory, output_directory = arguments.data.resolve(), arguments.out.resolve()
    output_directory.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as work_directory:
        cache_directory = Path(work_directory, "home", "cache")
        cache_directory.mkdir(parents=True)
        if arguments.converted:
            (cache_directory / "converted").symlink_to(arguments.converted.resolve())
        os.environ["CVR_HOME"] = str(cache_directory.parent)
        os.chdir(work_directory)
        copy_sample(data_directory)
        for name in arguments.job or JOBS:
            output_path = output_directory / f"{name}.txt"
            with output_path.open("w") as file, contextlib.redirect_stdout(file):
                print(json.dumps({"exit_status": run(JOBS[name])}))
                if TABLE.exists():
                    print(TABLE.read_text())
                    TABLE.unlink()


if __name__ == "__main__":
    main()
