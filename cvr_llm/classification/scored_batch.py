"""A batch of files with their embeddings and zero-shot logits."""

from collections.abc import Sequence
from typing import NamedTuple

from cvr_llm.arrays import FloatArray
from cvr_llm.errors import MediaError


class ScoredBatch(NamedTuple):
    """The n readable files of a batch, and the errors of the others."""

    hashes: list[str]
    embeddings: FloatArray  # [n, d]
    logits: FloatArray  # [n, c], zero-shot
    errors: dict[str, str]  # by hash
    is_clustered: bool = False  # whether clustering contributed to the logits
    is_multi_label: bool = False  # whether the logits are for a sigmoid, not a softmax


def partition_outcomes[Result](
    files: Sequence[tuple[str, str]], outcomes: Sequence[Result | MediaError]
) -> tuple[dict[str, Result], dict[str, str]]:
    """Split the `outcomes` of (path, hash) pairs into results and error messages, by hash."""
    results, errors = {}, {}
    for (_, digest), outcome in zip(files, outcomes, strict=True):
        if isinstance(outcome, MediaError):
            errors[digest] = str(outcome)
        else:
            results[digest] = outcome
    return results, errors
