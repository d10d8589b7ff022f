"""The `describe` tool: image captioning with the captioner model."""

from langchain_core.runnables import RunnableConfig

from cvr_llm.models.prompt import Prompt
from cvr_llm.tools.context import Region, ToolContext, ToolResult, agent_tool

CAPTION_PROMPT = "Describe this picture in one or two sentences."
MAX_CAPTION_TOKENS = 56


@agent_tool
def describe(
    image: str,
    config: RunnableConfig,
    prompt: str = CAPTION_PROMPT,
    region: Region = None,
    page: int | None = None,
    time: float | None = None,
) -> ToolResult:
    """Describe a picture in words.

    Args:
        image: The picture's number where pictures are numbered. Otherwise its path.
        prompt: What the description should cover.
        region: A part to zoom into: left, top, right and bottom, each from 0 to 1.
        page: One page of a document, from 1. By default, four evenly spaced pages.
        time: One moment of a video, in seconds. By default, four evenly spaced frames.
    """
    context = ToolContext.from_config(config)
    captioner = context.get_model("captioner")
    request = Prompt(prompt, tuple(context.get_images(image, region, page=page, time=time)))
    caption = captioner.complete_sentences(request, MAX_CAPTION_TOKENS).text
    return caption, {"sources": context.cite_images(image, region, page, time)}
