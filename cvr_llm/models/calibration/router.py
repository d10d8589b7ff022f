"""Linear probes on the vision model's embedding of a question: its type, and its language."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Literal, get_args

import numpy as np

from cvr_llm.arrays import FloatArray

# The order is that of the columns in the weights file.
QuestionType = Literal[
    "plain",  # none of the types below
    "verify",  # yes or no
    "caption",  # which sentence describes the image
    "text",  # a fact that is written in the image
    "transcribe",  # all of the text
    "count",
    "position",  # what is in a given region
    "side",  # which region contains a given object
    "background",
    "negative",  # which option is absent or does not apply
    "difference",  # how two images differ
    "size",  # which object is larger or smaller
    "distance",  # which object is nearer or farther
    "number",  # which object is more or less numerous
    "summary",  # write alt text or a caption
]
QUESTION_TYPES: tuple[QuestionType, ...] = get_args(QuestionType)


def classify_question(embedding: Sequence[float], weights_file: str) -> QuestionType:
    """Return the most probable type of a question.

    Args:
        embedding: [d], the question's embedding from `ChatModel.embed_text`.
        weights_file: A file in this package, written by `python -m scripts.calibrate_agent`.
    """
    return QUESTION_TYPES[_predict_class(embedding, weights_file)]


def is_english(embedding: Sequence[float], weights_file: str) -> bool:
    """Return whether a question is in English. The arguments are those of `classify_question`."""
    return _predict_class(embedding, weights_file) == 1


def _predict_class(embedding: Sequence[float], weights_file: str) -> int:
    weights = _load_weights(weights_file)
    return int(np.argmax(np.array(embedding) @ weights[:-1] + weights[-1]))


@cache
def _load_weights(file_name: str) -> FloatArray:
    """Return an array [d + 1, classes] whose last row is the bias."""
    with files(__package__).joinpath(file_name).open("rb") as file:
        return np.asarray(np.load(file))
