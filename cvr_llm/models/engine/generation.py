"""The input and output of an engine's `generate`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cvr_llm.media.lazy_image import LazyImage


@dataclass(frozen=True)
class GenerationRequest:
    """A rendered prompt, and the limits of its completion.

    Attributes:
        text: The output of the chat template, with one placeholder for each of `images`.
        images: In the order of their placeholders.
        max_tokens: The maximum number of tokens to generate.
        should_stop: Called on the compute thread after each token except an EOS token, with all
            the generated token IDs. An exception that it raises fails only this request.
        suppressed_token_ids: Never generated.
        high_detail: Whether SmolVLM also receives tiles of each image.
        constant_prefix: The start of `text`, before any image, whose KV cache may be stored.
    """

    text: str
    images: Sequence[LazyImage]
    max_tokens: int
    should_stop: Callable[[list[int]], bool] = lambda _: False
    suppressed_token_ids: Sequence[int] = ()
    high_detail: bool = False
    constant_prefix: str = ""


@dataclass(frozen=True)
class Generation:
    """The generated tokens, including any EOS token, and the log-probability of each."""

    token_ids: list[int]
    logprobs: list[float]
