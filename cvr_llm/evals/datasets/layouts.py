"""Readers for the file layouts of classification datasets."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cvr_llm.errors import InputError
from cvr_llm.evals.datasets.base import FileDataset, LabeledFile
from cvr_llm.evals.datasets.files import find_file, find_media_directory, read_json
from cvr_llm.media.discovery import find_media
from cvr_llm.storage.sorted_directory.journal import find_sorted_copies
from cvr_llm.text_files import read_text

type LabeledDataset = FileDataset[LabeledFile]
type LayoutReader = Callable[[Path, str], LabeledDataset]  # Takes the data directory and a split.

_YOUTUBE_ID_LENGTH = 11


@dataclass(frozen=True)
class CoOpReader:
    """Reads a split file of CoOp (Zhou et al.): {split: [[path, class id, class name], ...]}."""

    split_file: str
    directories: tuple[str, ...]  # Possible names of the media directory.

    def __call__(self, root: Path, split: str) -> LabeledDataset:
        splits = read_json(find_file(root, self.split_file))
        classes = sorted({(key, name) for rows in splits.values() for _, key, name in rows})
        class_names = {str(key): name for key, name in classes}
        class_keys = {file: str(key) for file, key, _ in splits.get(split, [])}
        return _create_dataset(root, self.directories, class_names, class_keys)


@dataclass(frozen=True)
class ListReader:
    """Reads text files with one sample per line. Lines that do not match a pattern are skipped."""

    list_files: Mapping[str, str]  # By split.
    sample_pattern: str  # A regex with groups `file` and `key`. "{split}" is substituted.
    classes: str | Mapping[str, str]  # A file with one class per line, or class names by key.
    directories: tuple[str, ...]  # Possible names of the media directory.
    class_pattern: str = r"(?P<key>(?P<name>.+))"
    format_class_name: Callable[[str], str] = str
    path_templates: tuple[str, ...] = ("{}",)  # Possible paths of a `file`, tried in order.

    def __call__(self, root: Path, split: str) -> LabeledDataset:
        class_names = self.classes
        if isinstance(class_names, str):
            lines = _match_lines(find_file(root, class_names), self.class_pattern)
            class_names = {line["key"]: self.format_class_name(line["name"]) for line in lines}
        pattern = self.sample_pattern.replace("{split}", split)
        lines = _match_lines(find_file(root, self.list_files[split]), pattern)
        for template in self.path_templates:
            class_keys = {template.format(line["file"]): line["key"] for line in lines}
            try:
                return _create_dataset(root, self.directories, class_names, class_keys)
            except InputError as error:
                last_error = error
        raise last_error


def read_class_directories(root: Path, subdirectory: str = "") -> LabeledDataset:
    """Read the media files below `root`/<class>/`subdirectory`."""
    directories = sorted(
        path for path in root.iterdir() if path.is_dir() and not path.name.startswith((".", "__"))
    )
    samples = []
    for label, directory in enumerate(directories):
        if (directory / subdirectory).is_dir():
            files = find_media([str(directory / subdirectory)], find_copies=find_sorted_copies)
            for path in map(Path, files):
                samples.append(LabeledFile(path.relative_to(root).as_posix(), path, label))
    return FileDataset(samples, [directory.name.replace("_", " ") for directory in directories])


def read_hmdb51(root: Path, split: str) -> LabeledDataset:
    """Read HMDB-51: one list per class, in which a flag after each clip gives its split."""
    suffix, flag = "_test_split1.txt", {"train": "1", "test": "2"}[split]
    class_names, class_keys = {}, {}
    for path in sorted(find_file(root, f"*{suffix}").parent.glob(f"*{suffix}")):
        name = path.name.removesuffix(suffix)
        class_names[name] = name
        for line in _match_lines(path, rf"(?P<file>.+?)\s+{flag}"):
            class_keys[f"{name}/{line['file']}"] = name
    return _create_dataset(root, ("hmdb51_org", "videos", "hmdb51"), class_names, class_keys)


def read_kinetics(root: Path, split: str) -> LabeledDataset:
    """Read Kinetics-400. Clip paths vary by downloader, but each name starts with a YouTube id."""
    class_file = find_file(root, "kinetics_400_labels.csv")
    classes = _match_lines(class_file, r'(?P<key>\d+),"?(?P<name>.+?)"?')
    list_file = find_file(root, "kinetics_video_val_se320.txt")
    lines = _match_lines(list_file, r"(?P<id>.+)\.mp4 (?P<key>\d+)")
    expected_ids = {line["id"] for line in lines}
    clip_paths = {}
    for parent, directories, files in os.walk(root, followlinks=True):
        for name in sorted(directories + files):
            if name[:_YOUTUBE_ID_LENGTH] in expected_ids:
                clip_paths[name[:_YOUTUBE_ID_LENGTH]] = Path(parent, name)
        # Do not descend into a clip's directory of frames.
        directories[:] = sorted(d for d in directories if d[:_YOUTUBE_ID_LENGTH] not in clip_paths)
    if lines and not clip_paths:
        raise InputError(f"None of the {len(lines):,} listed clips is in {root}.")
    samples = []
    for line in lines:
        path = clip_paths.get(line["id"], root / f"{line['id']}.mp4")
        samples.append(LabeledFile(line["id"], path, int(line["key"])))
    classes.sort(key=lambda line: int(line["key"]))
    return FileDataset(samples, [line["name"] for line in classes])


def read_modelnet(root: Path, split: str) -> LabeledDataset:
    """Read ModelNet: <class>/<split>/*.off."""
    mesh_path = find_file(root, "*/test/*.off", "*/train/*.off")
    return read_class_directories(mesh_path.parents[2], subdirectory=split)


def read_imagenet(root: Path, split: str) -> LabeledDataset:
    """Read ImageNet: <split>/<WordNet id>/. The "test" split is the official validation set."""
    directory_name = "val" if split == "test" else split
    dataset = read_class_directories(find_file(root, f"{directory_name}/n0*").parent)
    # A class name is found by the index of its WordNet id among all 1,000, sorted.
    if len(dataset.labels) != 1000:
        raise InputError(f"{directory_name}/ has {len(dataset.labels)} classes, expected 1,000.")
    from open_clip.zero_shot_metadata import IMAGENET_CLASSNAMES

    return FileDataset(dataset.samples, list(IMAGENET_CLASSNAMES))


def _create_dataset(
    root: Path,
    directories: tuple[str, ...],
    class_names: Mapping[str, str],
    class_keys: Mapping[str, str],
) -> LabeledDataset:
    """`class_keys` maps each file to a key of `class_names`, whose order is that of the labels."""
    directory = find_media_directory(root, directories, list(class_keys))
    labels = {key: index for index, key in enumerate(class_names)}
    samples = [LabeledFile(file, directory / file, labels[key]) for file, key in class_keys.items()]
    return FileDataset(samples, [name.replace("_", " ") for name in class_names.values()])


def _match_lines(path: Path, pattern: str) -> list[re.Match[str]]:
    matches = (re.fullmatch(pattern, line.strip()) for line in read_text(path).splitlines())
    return [match for match in matches if match]
