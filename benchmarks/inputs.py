"""Load the public classification datasets from the data directory of docs/results.md."""

import json
import tarfile

from cvr_llm.evals.datasets.registry import load_task

_DESCRIPTION_FILE_PREFIXES = {
    "eurosat": "eurosat",
    "flowers102": "flower",
    "caltech101": "caltech",
    "modelnet10": "modelnet",
}


def load_dataset(data_directory, name, temp_directory, split="val"):
    """Return a `FileDataset`. ModelNet10's archive is extracted into `temp_directory`."""
    directory = data_directory / name
    if name == "modelnet10":
        mesh_directory = temp_directory / "meshes"
        if not mesh_directory.exists():
            with tarfile.open(next(data_directory.glob("modelnet10*.tar.xz"))) as archive:
                archive.extractall(mesh_directory, filter="data")
        directory, split = next(mesh_directory.iterdir()), "train"
    return load_task(name, temp_directory, data=directory, split=split).dataset


def read_gpt4vis_descriptions(data_directory, name):
    """Return GPT4Vis's label descriptions for a dataset, as {label: [description, ...]}."""
    pattern = f"gpt4vis/descriptions/{_DESCRIPTION_FILE_PREFIXES[name]}*"
    return json.loads(next(data_directory.glob(pattern)).read_text())


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
