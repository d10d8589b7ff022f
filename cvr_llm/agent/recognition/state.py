"""The state of the recognition graph. It holds paths and results, never pixels or embeddings."""

from typing import Any, Literal, TypedDict

from cvr_llm.classification.schemas import Moment, Prediction, RankedFiles, Summary, TagPrediction

Route = Literal["describe_labels", "embed", "look"]  # The node "look" queries the vision model.


class OutputState(TypedDict):
    predictions: list[Prediction | TagPrediction | Moment]  # empty if the rows went to `out`
    summary: Summary


class State(RankedFiles, OutputState):
    # The fields of `ClassificationInput`.
    paths: list[str]
    labels: list[str]
    labels_file: str | None
    descriptions: dict[str, Any] | str | None
    examples: str | None
    out: str | None
    vectors: bool
    save_descriptions: str | None
    sort_into: str | None
    link: bool

    sentences: list[list[str]]  # the descriptions of each label, or empty
    # The conditional edges read these two, because `update_state` runs them without a context.
    route: Route  # the node after `find_files`
    escalate: int  # the number of low-confidence files that the vision model rescores
