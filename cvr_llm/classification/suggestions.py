"""Suggest labels for unlabelled files: cluster a sample, and name each cluster from captions.

The clustering is Ward's, cut where the silhouette coefficient is highest. Shapes: n files, k
clusters, d dimensions.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.optimize import linear_sum_assignment

from cvr_llm.arrays import FloatArray
from cvr_llm.cancellation import CancelScope
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.label_candidates import extract_candidates
from cvr_llm.classification.labels import get_label_key
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.classification.tasks.single_label import SingleLabelTask
from cvr_llm.errors import InputError, ModelError
from cvr_llm.indexing.file_index import find_input_files
from cvr_llm.indexing.indexer import HashedFile
from cvr_llm.models.prompt import Prompt
from cvr_llm.models.settings import ModelName, create_model_field
from cvr_llm.parallel import map_unordered
from cvr_llm.progress import TaskProgressCallback

SAMPLE_SIZE = 500
_MAX_CLUSTERS = 20
_MIN_FILES_TO_CLUSTER = 8  # With fewer, the silhouette coefficient is noise.
_CAPTIONS_PER_CLUSTER = 2
_CAPTION_PROMPT = "Name the main subject of this picture as precisely as you can."
_CAPTION_PREFIX = "A photo of a"
_MAX_CAPTION_TOKENS = 16
_WORD_PENALTY = 0.5  # in logits
_EXCLUDED_SCORE = -1e6


class SuggestionSettings(ClassificationSettings):
    captioner: ModelName = create_model_field("captioner", "Describes each cluster's files.")


@dataclass(frozen=True)
class Suggestions:
    """The suggested labels, and the sampled files that get each of them."""

    files_by_label: dict[str, list[str]]  # The commonest label and its most confident file first.
    errors: dict[str, str]  # of the unreadable sampled files, by path
    file_count: int  # before sampling


def suggest_labels(
    paths: Sequence[str],
    settings: SuggestionSettings,
    max_count: int | None = None,
    progress: TaskProgressCallback = lambda *_: None,
) -> Suggestions:
    """Suggest labels for the files under `paths`, of which at most `SAMPLE_SIZE` are read.

    Args:
        paths: Files, and directories to search.
        settings: The encoder and the captioner.
        max_count: The number of clusters, which is estimated by default. There are fewer labels if
            clusters have the same name.
        progress: Receives the progress of embedding and captioning.
    """
    files = find_input_files(paths, settings.frame_folders)
    sample = sorted(random.Random(0).sample(files, min(len(files), SAMPLE_SIZE)))
    overrides = {"method": "auto", "corrections": False, "allow_none": False, "tags": False}
    settings = settings.model_copy(update=overrides)
    settings.get_model("captioner")  # Raises for an invalid model name or a missing API key.
    with CancelScope() as scope, scope.activate():  # Ctrl-C also stops the worker threads.
        indexed = SingleLabelTask(settings, [], [], None).index_files(sample, progress)
    paths_by_hash = dict(zip(indexed["hashes"], sample, strict=True))
    readable = [(path, digest) for digest, path in paths_by_hash.items() if digest]
    if not readable:
        raise InputError(f"No file can be read. {sample[0]}: {indexed['rankings'][0]['error']}")
    images = [settings.index.get_lazy_image(*file) for file in readable]
    embeddings = settings.index.clip.embed_images(images)
    clusters = cluster_embeddings(embeddings, max_count)
    labels = _name_clusters(readable, embeddings, clusters, settings, progress)

    task = SingleLabelTask(settings, labels, [], None)
    indexed["rankings"] = task.classify_files(indexed, progress)
    rows = sorted(task.build_rows(indexed), key=lambda row: -(row["confidence"] or 0))
    files_by_label = defaultdict(list)
    for row in rows:
        if row["label"]:  # A single label competes with "none of these", which is no suggestion.
            files_by_label[row["label"] if len(labels) > 1 else labels[0]].append(row["path"])
    return Suggestions(
        dict(sorted(files_by_label.items(), key=lambda item: -len(item[1]))),
        {row["path"]: row["error"] for row in rows if row["error"]},
        len(files),
    )


def cluster_embeddings(embeddings: FloatArray, count: int | None = None) -> NDArray[np.intp]:
    """Return the cluster index [n] of unit-length `embeddings` [n, d], for `count` clusters."""
    file_count = len(embeddings)
    if file_count <= (count or _MIN_FILES_TO_CLUSTER - 1):
        return np.arange(file_count)
    counts = [count] if count else range(2, min(file_count - 1, _MAX_CLUSTERS) + 1)
    partitions: list[NDArray[np.intp]] = list(cut_tree(linkage(embeddings, "ward"), counts).T)
    if count:
        return partitions[0]
    return max(partitions, key=partial(compute_silhouette, 1 - embeddings @ embeddings.T))


def compute_silhouette(distances: FloatArray, clusters: NDArray[np.intp]) -> float:
    """Return the mean silhouette coefficient of `clusters` [n], given `distances` [n, n]."""
    is_member = clusters[:, None] == np.arange(clusters.max() + 1)  # [n, k]
    sizes, distance_sums = is_member.sum(axis=0), distances @ is_member
    within = distance_sums[is_member] / (sizes[clusters] - 1).clip(1)
    between = np.where(is_member, np.inf, distance_sums / sizes).min(axis=1)
    coefficients = (between - within) / np.maximum(within, between).clip(1e-6)
    return float((coefficients * (sizes[clusters] > 1)).mean())


def _name_clusters(
    files: Sequence[HashedFile],
    embeddings: FloatArray,
    clusters: NDArray[np.intp],
    settings: SuggestionSettings,
    progress: TaskProgressCallback,
) -> list[str]:
    """Give each cluster a distinct phrase from its captions, maximizing their total similarity."""
    members = [np.flatnonzero(clusters == cluster) for cluster in range(clusters.max() + 1)]
    centroids = np.stack([embeddings[rows].mean(axis=0) for rows in members])  # [k, d]
    central_rows = [
        row
        for rows, centroid in zip(members, centroids, strict=True)
        for row in rows[np.argsort(-embeddings[rows] @ centroid)[:_CAPTIONS_PER_CLUSTER]]
    ]

    def caption_file(row: int) -> str:
        image = settings.index.get_lazy_image(*files[row])
        prompt = Prompt(_CAPTION_PROMPT, (image,), assistant_prefix=_CAPTION_PREFIX)
        return settings.get_model("captioner").generate_text(
            prompt, _MAX_CAPTION_TOKENS, one_line=True
        )

    captions = {}
    progress("Captioning", 0, len(central_rows))
    for row, caption in map_unordered(caption_file, central_rows):
        captions[row] = caption
        progress("Captioning", len(captions), len(central_rows))
    spellings: dict[str, str] = {}  # "sail boat" and "sailboat" are the same label.
    clusters_by_name = defaultdict(list)
    for row in central_rows:
        for name in extract_candidates(captions[row]):
            clusters_by_name[spellings.setdefault(get_label_key(name), name)].append(clusters[row])
    if not (names := list(clusters_by_name)):
        raise ModelError(f"The captioner named no subject: it replied {caption[:80]!r}.")

    context = ClassificationContext("image", names, settings)
    scores = centroids @ context.embed_in_template(context.template, names).T  # [k, names]
    for column, name in enumerate(names):
        is_candidate = np.isin(np.arange(len(members)), clusters_by_name[name])
        scores[:, column] -= _WORD_PENALTY * len(name.split())
        scores[~is_candidate, column] = _EXCLUDED_SCORE
    matches = zip(*linear_sum_assignment(scores, maximize=True), strict=True)
    return [names[column] for row, column in matches if scores[row, column] > _EXCLUDED_SCORE]
