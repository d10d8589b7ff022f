"""The `match` tool: image-text similarity with the CLIP model.

Artifact: `scores` holds logits of shape [phrases], or [9 regions, phrases] with `where`.
"""

import threading

import numpy as np
from langchain_core.runnables import RunnableConfig

from cvr_llm.arrays import FloatArray, l2_normalize, softmax
from cvr_llm.config import get_cpu_count
from cvr_llm.errors import InputError
from cvr_llm.media.image.region_grid import REGION_NAMES, REGIONS
from cvr_llm.storage.cache import get_key_lock, make_key
from cvr_llm.tools.context import Region, ToolContext, ToolResult, agent_tool, crop_image

_MAX_PHRASES = 64
_LISTED_PHRASE_COUNT = 3
# More concurrent calls are no faster, and ONNX Runtime keeps the memory of each.
_ENCODER_SEMAPHORE = threading.Semaphore(get_cpu_count())


@agent_tool
def match(
    image: str,
    phrases: list[str],
    config: RunnableConfig,
    region: Region = None,
    where: bool = False,
    page: int | None = None,
    time: float | None = None,
) -> ToolResult:
    """Say which of some phrases fits a picture best. Good at names and kinds; blind to "not".

    Args:
        image: The picture's number where pictures are numbered. Otherwise its path.
        phrases: Short captions or names, in any language.
        region: A part to zoom into: left, top, right and bottom, each from 0 to 1.
        where: Say instead in which part of the picture each phrase fits best.
        page: One page of a document, from 1. By default, four evenly spaced pages.
        time: One moment of a video, in seconds. By default, four evenly spaced frames.
    """
    if not 1 <= len(phrases) <= _MAX_PHRASES:
        raise InputError(f"Got {len(phrases)} phrases: expected 1 to {_MAX_PHRASES}.")
    context = ToolContext.from_config(config)
    clip = context.get_clip()
    frames = context.get_images(image, region, page=page, time=time)
    crops = [crop_image(frame, box) for box in REGIONS for frame in frames] if where else frames
    # Concurrent calls for the same crops embed them once.
    with get_key_lock(make_key("match", [crop.key for crop in crops])), _ENCODER_SEMAPHORE:
        embeddings, text_embeddings = clip.embed_images(crops), clip.embed_texts(phrases)
    embeddings = embeddings.reshape(-1, len(frames), embeddings.shape[1])  # [regions, frames, d]
    region_embeddings = l2_normalize(embeddings.mean(axis=1))
    logits = clip.logit_scale * region_embeddings @ text_embeddings.T
    artifact = {"sources": context.cite_images(image, region, page, time)}
    if where:
        return _format_best_regions(phrases, logits), artifact | {"scores": logits.tolist()}
    return _format_ranking(phrases, logits[0]), artifact | {"scores": logits[0].tolist()}


def _format_ranking(phrases: list[str], logits: FloatArray) -> str:
    if len(phrases) == 1:
        return f"a fit of {logits[0]:.1f}"
    probabilities = softmax(logits)
    top_indices = np.argsort(-logits)[:_LISTED_PHRASE_COUNT]
    return ", ".join(f"{phrases[index]} ({probabilities[index]:.0%})" for index in top_indices)


def _format_best_regions(phrases: list[str], logits: FloatArray) -> str:
    best_regions = zip(phrases, logits.argmax(axis=0), strict=True)
    return "; ".join(f"{phrase}: {REGION_NAMES[index]}" for phrase, index in best_regions)
