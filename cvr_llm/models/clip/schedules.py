"""Token merging schedules: how many tokens an encoder keeps after each transformer block."""

from collections.abc import Mapping

from cvr_llm.models.clip.architecture import Modality

MergeSchedule = Mapping[int, int]  # Block index -> tokens kept after that block's attention.

# Keyed by `ClipCheckpoint.signature`. A schedule's accuracy must be measured for each checkpoint,
# so other checkpoints merge nothing. Text schedules apply only to approximate embeddings, and count
# the tokens kept in addition to the text's own length.
MERGE_SCHEDULES: dict[str, dict[Modality, MergeSchedule]] = {
    "8799d3a7f661": {  # timm/ViT-B-16-SigLIP2
        "vision": {5: 180, 9: 112},
        "text": {0: 39, 1: 27, 3: 21, 6: 15, 9: 9},
    },
}
