"""The interface between the scheduler and a Llama-like model, in ONNX Runtime or in torch."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from PIL import Image

from cvr_llm.arrays import FloatArray
from cvr_llm.errors import ModelError
from cvr_llm.models.engine.chat_template import ChatTemplate
from cvr_llm.models.engine.sequence import SequenceInput

CPU_MAX_PREFILL_TOKENS = 512  # Larger steps are no faster, and use more memory.
CPU_MAX_KV_BYTES = 900e6


@dataclass(frozen=True)
class ModelConfig:
    """A decoder's dimensions and special tokens. An exported model stores these by field name."""

    layer_count: int
    head_count: int
    kv_head_count: int  # Less than `head_count` with grouped-query attention.
    head_dim: int
    eos_token_ids: list[int]
    # The remaining fields apply to vision-language models only.
    image_size: int = 0  # The side of the square input image, in pixels.
    image_token_id: int = -1
    image_token: str = ""  # The chat template writes it once for each image.
    image_prompt: str = ""  # Replaces it: delimiters around one `image_token` per feature vector.

    @property
    def embedding_layer_count(self) -> int:
        """Text embeddings are read after this many layers.

        Earlier layers mostly encode the token itself, and later ones the next token.
        """
        return self.layer_count * 5 // 8

    def get_kv_cache_shape(self, capacity: int) -> tuple[int, ...]:
        """Return the shape of the keys and values of `capacity` tokens."""
        return self.layer_count, 2, self.kv_head_count, capacity, self.head_dim


class ModelRunner(Protocol):
    config: ModelConfig
    chat_template: ChatTemplate
    max_prefill_tokens: int  # A step admits no further sequence after this many tokens.

    def allocate_kv_cache(self, capacity: int) -> Any:
        """Return an uninitialized KV cache for `capacity` tokens, as the runtime's tensor type."""

    def fits_in_memory(self, capacities: list[int]) -> bool:
        """Return whether sequences of these token capacities may run at the same time."""

    def release_memory(self, move_to_cpu: bool) -> bool:
        """Free GPU memory after all sequences were preempted. Return whether to try again."""

    def encode_image(self, image: Image.Image) -> FloatArray:
        """Run the vision tower on a square of `config.image_size`: [image tokens, hidden_size]."""

    def compute_hidden_states(self, sequence_input: SequenceInput) -> FloatArray:
        """Return the states [tokens, hidden_size] after `config.embedding_layer_count` layers."""

    def compute_logprobs(self, inputs: list[SequenceInput]) -> list[FloatArray]:
        """Run one step, and return each input's log-probabilities [logit_count, vocab_size]."""


def resize_to_square(image: Image.Image, size: int) -> Image.Image:
    """Resize to a single tile. SmolVLM's processor would split an image into up to 17."""
    return image.resize((size, size), Image.Resampling.LANCZOS)


def check_no_nan(values: FloatArray) -> FloatArray:
    """Return `values`, or raise ModelError on NaN, which argmax would turn into a valid index."""
    if np.isnan(values).any():
        raise ModelError("The model's output contains NaN: try --exact, or choose another model.")
    return values
