"""The zero-shot methods, by name. `auto` is the default; the others are those of GPT4Vis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cvr_llm.classification.settings import MethodName
from cvr_llm.classification.zero_shot import stages, text_stages


@dataclass(frozen=True)
class Method:
    """A pipeline of stages, each of which updates the logits of the previous one."""

    stages: Sequence[stages.Stage]  # empty if the vision model ranks the labels instead
    descriptions: Literal["unused", "optional", "required"] = "unused"
    uses_tiles: bool = False  # whether a tile of an elongated image may represent it

    @property
    def uses_encoder(self) -> bool:
        return bool(self.stages)


METHODS: dict[MethodName, Method] = {
    "auto": Method(
        [
            text_stages.score_and_rerank,
            stages.blend_descriptions,
            stages.add_none_outcome,
            stages.apply_clustering,
        ],
        descriptions="optional",
        uses_tiles=True,
    ),
    "name": Method([text_stages.score_names, stages.add_none_outcome]),
    "template": Method([text_stages.score_template, stages.add_none_outcome]),
    "descriptions": Method(
        [text_stages.score_descriptions, stages.add_none_outcome], descriptions="required"
    ),
    "template+descriptions": Method(
        [text_stages.score_templated_descriptions, stages.add_none_outcome], descriptions="required"
    ),
    "viewer": Method([]),
}
