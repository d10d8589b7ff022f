"""Load few-shot examples from a directory with one subdirectory per label."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cvr_llm import config
from cvr_llm.arrays import FloatArray
from cvr_llm.classification.labels import get_label_key
from cvr_llm.classification.schemas import DecisionSource, Ranking
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.errors import InputError
from cvr_llm.paths import expand_user
from cvr_llm.retrieval.search import embed_examples


class Example(NamedTuple):
    """A file with known labels, from `--examples` or from a correction."""

    hash: str
    embedding: FloatArray  # [d]
    labels: Mapping[int, bool]  # whether each label index applies; one True entry, except for tags
    path: str
    decided_by: DecisionSource = "example"
    is_external: bool = False  # a stored correction of a file that is not in this run

    @property
    def label(self) -> int:
        """The label index, in a single-label run."""
        return next(iter(self.labels))

    def override_ranking(self, ranking: Ranking) -> Ranking:
        """Override the predicted `ranking` of this example's file with its known labels."""
        if "scores" not in ranking:
            return Ranking(outcomes=[self.label], confidences=[1.0], decided_by=self.decided_by)
        scores = list(ranking["scores"])
        for index, applies in self.labels.items():
            scores[index] = float(applies)
        return Ranking(scores=scores, decided_by=self.decided_by)


def find_example_files(
    directory: str | None, settings: ClassificationSettings
) -> dict[str, list[str]]:
    """Return the media paths in each subdirectory of `directory`, by subdirectory name."""
    if directory is None:
        return {}
    root = Path(expand_user(directory))
    config.check_readable(root)
    paths_by_label = {}
    for subdirectory in filter(Path.is_dir, sorted(root.glob("[!.]*/"))):
        if paths := settings.find_media_files([str(subdirectory)]):
            paths_by_label[subdirectory.name] = paths
    if not paths_by_label:
        raise InputError(f"{directory} has no examples: expected one subdirectory per label.")
    return paths_by_label


def read_examples(
    directory: str | None,
    labels: Sequence[str],
    settings: ClassificationSettings,
    *,
    multi_label: bool,
) -> list[Example]:
    """Embed the examples in `directory`. Files with identical content become one example."""
    label_indices = {get_label_key(label): index for index, label in enumerate(labels)}
    examples: dict[str, Example] = {}
    for name, paths in find_example_files(directory, settings).items():
        index = label_indices[get_label_key(name)]
        embedded = embed_examples(settings.index, paths)
        for path, (digest, embedding) in zip(paths, embedded, strict=True):
            example = examples.get(digest, Example(digest, embedding, {}, path))
            if not multi_label and example.labels.keys() - {index}:
                other_label = labels[example.label]
                raise InputError(f'{path} is also an example of "{other_label}": keep one.')
            examples[example.hash] = example._replace(labels={**example.labels, index: True})
    return list(examples.values())
