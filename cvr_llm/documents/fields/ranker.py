"""Scores (field, candidate) pairs with an ensemble of small multilayer perceptrons.

A softmax over a field's candidates and a null candidate, whose logit is 0, gives probabilities.
`scripts/fit_field_ranker.py` writes the weights.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cvr_llm.arrays import FloatArray
from cvr_llm.documents.fields.pairs import RankerInputs

WEIGHTS_PATH = Path(__file__).with_name("ranker.npz")

_MAX_PAIRS_PER_BATCH = 20_000


@dataclass(frozen=True)
class Ranker:
    """The weights of each member of the ensemble, and of the confidence's logistic regression."""

    members: list[Mapping[str, FloatArray]]
    calibration: FloatArray  # for `extractor.describe_confidence`

    def score_pairs(self, inputs: RankerInputs) -> FloatArray:
        """Return the mean logit of each pair, [pair]."""
        return np.asarray(np.mean([_score_in_batches(m, inputs) for m in self.members], axis=0))

    def estimate_novelty(self, inputs: RankerInputs) -> FloatArray:
        """Return for each field 0 if it resembles those that training repeats, up to 1 if not."""
        weights = np.mean([member["familiarity"] for member in self.members], axis=0)
        return np.asarray(np.clip(1 - inputs.fields @ weights, 0, 1))

    def compute_confidence(self, features: list[float]) -> float:
        """Return the probability that the selection with these `features` is right."""
        return 1 / (1 + math.exp(-float(self.calibration @ features)))


@cache
def load_ranker() -> Ranker:
    """Return the ranker that the package ships."""
    with np.load(WEIGHTS_PATH) as file:
        arrays = {name: file[name].astype(np.float32) for name in file}
    calibration = arrays.pop("calibration")
    members = zip(*arrays.values(), strict=True)
    return Ranker([dict(zip(arrays, member, strict=True)) for member in members], calibration)


def relate_texts(weights: Mapping[str, Any], inputs: RankerInputs) -> tuple[Any, Any]:
    """Return a vector for each field, and one for how it relates to each text.

    Like `compute_logits`, this uses only operators that NumPy and torch share.
    """
    fields = inputs.fields @ weights["field"] + inputs.field_flags @ weights["flags"]
    texts = inputs.texts @ weights["text"]
    learned = (fields[:, None] * texts) @ weights["product"] + texts @ weights["text_only"]
    relations = learned + inputs.similarities @ weights["similarities"] + weights["relation_bias"]
    return fields, relations.clip(0)


def compute_logits(
    weights: Mapping[str, Any], inputs: RankerInputs, fields: Any, relations: Any
) -> Any:
    """Return the logit of each pair, [pair], given the outputs of `relate_texts`."""
    rows, columns = inputs.field_indices, inputs.candidate_indices
    roles = relations[rows[:, None], inputs.text_indices[columns]]  # [pair, role, relation]
    layout = (inputs.layout @ weights["layout"])[columns]
    hidden = (
        roles.reshape(len(rows), len(weights["roles"])) @ weights["roles"]
        + layout * (1 + fields @ weights["gate"])[rows]
        + (fields @ weights["shift"] + weights["hidden_bias"])[rows]
        + inputs.option_similarities * weights["option"]
    ).clip(0)
    hidden = (hidden @ weights["second"] + weights["second_bias"]).clip(0)
    return hidden @ weights["output"] + weights["output_bias"]


def _score_in_batches(weights: Mapping[str, FloatArray], inputs: RankerInputs) -> FloatArray:
    fields, relations = relate_texts(weights, inputs)
    logits = [np.zeros(0)]
    for start in range(0, len(inputs.field_indices), _MAX_PAIRS_PER_BATCH):
        batch = slice(start, start + _MAX_PAIRS_PER_BATCH)
        # Only this batch's candidates, so that the time stays linear in the pages.
        used, candidate_indices = np.unique(inputs.candidate_indices[batch], return_inverse=True)
        batch_inputs = inputs._replace(
            text_indices=inputs.text_indices[used],
            layout=inputs.layout[used],
            field_indices=inputs.field_indices[batch],
            candidate_indices=candidate_indices,
            option_similarities=inputs.option_similarities[batch],
        )
        logits.append(compute_logits(weights, batch_inputs, fields, relations))
    return np.concatenate(logits)
