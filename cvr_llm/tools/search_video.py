"""The `search_video` tool: the segments of a video that best match a description, by CLIP.

Artifact: `sources` holds a citation for each returned segment.
"""

import numpy as np
from langchain_core.runnables import RunnableConfig

from cvr_llm.citations import create_citation
from cvr_llm.documents.frames import get_duration
from cvr_llm.errors import InputError
from cvr_llm.indexing.timeline import Timeline
from cvr_llm.storage.image_references import get_source_path
from cvr_llm.tools.context import ToolContext, ToolResult, agent_tool

_MAX_SEGMENTS = 8


@agent_tool
def search_video(image: str, query: str, config: RunnableConfig) -> ToolResult:
    """Find the moments of a video that look most like a description. Finds brief events too.

    Args:
        image: The video's number where pictures are numbered. Otherwise its path.
        query: What is visible at that moment, such as "a red car".
    """
    context = ToolContext.from_config(config)
    number, reference = context.get_input(image)
    if get_duration(reference) is None:
        raise InputError(f'Invalid image "{image}": expected a video.')
    clip = context.get_clip()
    timeline = Timeline(clip, str(get_source_path(reference["source"])), reference["hash"])
    segments = timeline.get_segments()
    logits = clip.logit_scale * timeline.embed_segments(segments) @ clip.embed_texts([query])[0]
    lines = [f"The best of {len(segments)} segments, whose median fit is {np.median(logits):.1f}:"]
    sources = []
    for index in np.argsort(-logits, kind="stable")[:_MAX_SEGMENTS]:
        start, end, frame_time, _ = segments[index]
        lines.append(f"time {frame_time:.2f} (from {start:.1f} to {end:.1f}): {logits[index]:.1f}")
        sources.append(create_citation(number, time=round(frame_time, 2)))
    return "\n".join(lines), {"sources": sources}
