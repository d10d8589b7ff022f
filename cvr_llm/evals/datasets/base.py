"""Dataset and sample types for the four kinds of task: questions, labels, tags and retrieval."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from cvr_llm.errors import InputError
from cvr_llm.evals.datasets.splitting import get_group_id, shuffle_keys, split_by_image
from cvr_llm.evals.plan import Plan
from cvr_llm.storage.cache import make_key
from cvr_llm.storage.items import Item


@dataclass(frozen=True)
class LabeledFile:
    """A file with exactly one class."""

    id: str
    path: Path
    label: int  # An index into the dataset's `labels`.
    skill: str | None = None  # A user-defined subset. Metrics are also reported for each one.


@dataclass(frozen=True)
class TaggedFile:
    """A file with any number of classes."""

    id: str
    path: Path
    tags: list[int]  # Indices into the dataset's `labels`.
    skill: str | None = None


@dataclass(frozen=True)
class CaptionedImage(LabeledFile):
    """A search query. Its `label` is the index of the image that it should retrieve."""

    caption: str = ""


@dataclass(frozen=True)
class Dataset[S: Item | LabeledFile | TaggedFile](ABC):
    """Samples with unique ids, each with its target."""

    samples: list[S]

    @abstractmethod
    def get_media_paths(self) -> list[str]:
        """Return the files that a solver reads. A run resumes only if they are unchanged."""

    @abstractmethod
    def compute_fingerprint(self) -> str:
        """Hash the inputs of the samples, without their targets. The hash is stored in run.json."""

    @abstractmethod
    def count_candidates(self, sample: S) -> int:
        """Return the number of options, images or labels that a choice for `sample` indexes."""

    def get_group_id(self, sample: S) -> str:
        """Return the id shared by samples that are scored together."""
        return sample.id

    def select_subset(self, limit: int | None, seed: int) -> Self:
        """Return a seeded subset with at most `limit` groups of samples."""
        group_ids = set(shuffle_keys(map(self.get_group_id, self.samples), seed)[:limit])
        samples = [sample for sample in self.samples if self.get_group_id(sample) in group_ids]
        return replace(self, samples=samples)

    def select_test_set(self, plan: Plan) -> Self:
        """Return the subset that `plan` evaluates."""
        return self.select_subset(plan.limit, plan.seed)

    def group_by_skill(self, ids: Container[str]) -> dict[str, list[S]]:
        """Group the samples in `ids` by metric name suffix: "" for all, then each "/<skill>"."""
        groups = defaultdict(list)
        for sample in self.samples:
            if sample.id in ids:
                groups[""].append(sample)
                if sample.skill is not None:
                    groups[f"/{sample.skill}"].append(sample)
        return dict(sorted(groups.items()))


@dataclass(frozen=True)
class QuestionDataset(Dataset[Item]):
    """Questions about images."""

    # By path, for images that are generated on demand, so that `--limit` bounds the work.
    image_writers: Mapping[str, Callable[[Path], None]] = field(default_factory=dict)

    def prepare_items(self) -> list[Item]:
        """Return the samples, after generating those of their images that do not exist yet."""
        for item in self.samples:
            for image in item.images:
                if image in self.image_writers and not Path(image).exists():
                    self.image_writers[image](Path(image))
        return self.samples

    def select_partition(self, name: str, seed: int) -> Self:
        """Return the "train", "val" or "test" partition of the supervised split."""
        return replace(self, samples=split_by_image(self.samples, seed)[name])

    def get_media_paths(self) -> list[str]:
        return [image for item in self.prepare_items() for image in item.images]

    def compute_fingerprint(self) -> str:
        scoring_fields = {"answer", "references", "skill"}
        return make_key([item.model_dump(exclude=scoring_fields) for item in self.samples])

    def count_candidates(self, sample: Item) -> int:
        return sample.candidate_count

    def get_group_id(self, sample: Item) -> str:
        return get_group_id(sample)

    def select_test_set(self, plan: Plan) -> Self:
        dataset = self.select_partition("test", plan.seed) if plan.supervised else self
        if not dataset.samples:
            raise InputError("Too few distinct images for a 10% test partition: add more items.")
        return dataset.select_subset(plan.limit, plan.seed)


@dataclass(frozen=True)
class FileDataset[S: LabeledFile | TaggedFile](Dataset[S]):
    """Files to classify."""

    labels: list[str]

    def get_media_paths(self) -> list[str]:
        return [str(sample.path) for sample in self.samples]

    def compute_fingerprint(self) -> str:
        return make_key(self.labels, [sample.id for sample in self.samples])

    def count_candidates(self, sample: S) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class RetrievalDataset(FileDataset[CaptionedImage]):
    """Text-to-image queries. `labels` lists every candidate image, so a limit removes none."""

    directory: Path  # `labels` are relative to it.

    def get_media_paths(self) -> list[str]:
        return [str(self.directory / image) for image in self.labels]

    def compute_fingerprint(self) -> str:
        return make_key(self.labels, [(sample.id, sample.caption) for sample in self.samples])
