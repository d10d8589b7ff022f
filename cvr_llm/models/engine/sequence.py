"""Sequences: the requests that the scheduler runs through a decoder, each with its own KV cache."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray
from cvr_llm.models.engine.generation import Generation, GenerationRequest

# Prefill attention and prefix caching work on blocks of this many tokens at fixed positions.
# The floating-point operations, and so the outputs, are then independent of other requests.
BLOCK_SIZE = 16


@dataclass(frozen=True)
class TokenizedPrompt:
    """A prompt's tokens, and the vision tower's output for its images."""

    token_ids: list[int]
    image_features: FloatArray  # [image tokens, hidden_size]
    # What prefix caching compares: `token_ids`, with each image token replaced by its image's key.
    prefix_keys: list[int | str]


@dataclass
class SequenceInput:
    """One sequence's part of a forward pass. `kv_cache` has the runner's tensor type."""

    token_ids: list[int]
    positions: list[int]
    logit_count: int  # Logits are computed for this many trailing tokens.
    image_features: FloatArray  # [image tokens in token_ids, hidden_size]
    kv_cache: Any  # [layers, 2, kv_heads, capacity, head_dim]
    # (start, end, mask [end - start, end]) of each block of queries. A single query has no mask.
    blocks: list[tuple[int, int, NDArray[np.bool_] | None]]
    is_prefill: bool  # Otherwise `token_ids` is the one token that was generated last.

    @property
    def offset(self) -> int:
        """The number of tokens that `kv_cache` holds already."""
        return self.blocks[0][0]

    def get_image_indices(self, image_token_id: int) -> NDArray[np.intp]:
        """Return the indices in `token_ids` whose embeddings `image_features` replaces.

        An image token that the model generated has no features, and is not included.
        """
        indices = np.flatnonzero(np.equal(self.token_ids, image_token_id))
        return indices[: len(self.image_features)]


@dataclass(eq=False)
class Sequence:
    """A request that prefills its prompt. Subclasses also generate or score completions."""

    prompt: TokenizedPrompt
    kv_cache: Any = field(default=None, init=False)
    # The stored keys and values of the first blocks, until the first forward pass copies them.
    prefix_kv_cache: FloatArray | None = field(default=None, init=False)
    cached_token_count: int = field(default=0, init=False)
    result: Future[Any] = field(default_factory=Future, init=False)

    @property
    def prompt_length(self) -> int:
        return len(self.prompt.token_ids)

    @property
    def capacity(self) -> int:
        """The number of tokens that `kv_cache` must hold."""
        return self.prompt_length

    def prepare_input(self) -> SequenceInput:
        """Return the input of this sequence's next forward pass."""
        stored, self.prefix_kv_cache = self.prefix_kv_cache, None
        if stored is not None and self.cached_token_count < (count := stored.shape[-2]):
            self.kv_cache[..., :count, :], self.cached_token_count = stored, count
        token_ids, positions, logit_count = self._get_next_tokens()
        cached = self.cached_token_count
        # The prompt is split into blocks. All tokens after it form one more block.
        boundaries = set(range(cached, self.prompt_length, BLOCK_SIZE))
        boundaries |= {max(cached, self.prompt_length), cached + len(token_ids)}
        blocks = [
            (start, end, self._build_mask(start, end) if end - start > 1 else None)
            for start, end in pairwise(sorted(boundaries))
        ]
        cached_image_tokens = sum(isinstance(key, str) for key in self.prompt.prefix_keys[:cached])
        features = self.prompt.image_features[cached_image_tokens:]
        is_prefill = cached < self.prompt_length
        return SequenceInput(
            token_ids, positions, logit_count, features, self.kv_cache, blocks, is_prefill
        )

    def process_logprobs(self, logprobs: FloatArray) -> None:
        """Consume a forward pass's output [logit_count, vocab_size]; set `result` if finished."""
        self.result.set_result(logprobs)

    def count_shared_prefix(self, other: Sequence) -> int:
        """Count the prompt tokens whose keys and values can be copied from `other`.

        Only whole blocks count. The last token never does, because its logits are needed.
        """
        keys, other_keys = self.prompt.prefix_keys[:-1], other.prompt.prefix_keys
        count, max_count = 0, min(len(keys), len(other_keys))
        while count < max_count and keys[count] == other_keys[count]:
            count += 1
        return count - count % BLOCK_SIZE

    def copy_shared_prefix(self, other: Sequence) -> None:
        """Fill the start of `kv_cache` from that of `other`."""
        count = self.cached_token_count = self.count_shared_prefix(other)
        self.kv_cache[..., :count, :] = other.kv_cache[..., :count, :]

    def _get_next_tokens(self) -> tuple[list[int], list[int], int]:
        """Return the `token_ids`, `positions` and `logit_count` of the next forward pass."""
        start = self.cached_token_count
        return self.prompt.token_ids[start:], list(range(start, self.prompt_length)), 1

    def _build_mask(self, start: int, end: int) -> NDArray[np.bool_]:
        """Return the causal mask [end - start, end] for the queries at `start:end`."""
        return np.tri(end - start, end, start, dtype=bool)


@dataclass(eq=False)
class GenerationSequence(Sequence):
    """Greedy decoding. The result is a `Generation`."""

    request: GenerationRequest
    eos_token_ids: list[int]
    output_ids: list[int] = field(default_factory=list, init=False)
    output_logprobs: list[float] = field(default_factory=list, init=False)

    @property
    def capacity(self) -> int:
        return self.prompt_length + self.request.max_tokens

    def process_logprobs(self, logprobs: FloatArray) -> None:
        logprobs[:, list(self.request.suppressed_token_ids)] = -np.inf
        self.output_ids.append(int(logprobs.argmax()))
        self.output_logprobs.append(float(logprobs.max()))
        if (
            self.output_ids[-1] in self.eos_token_ids
            or self.request.should_stop(self.output_ids)
            or len(self.output_ids) == self.request.max_tokens
        ):
            self.result.set_result(Generation(self.output_ids, self.output_logprobs))

    def _get_next_tokens(self) -> tuple[list[int], list[int], int]:
        # A preempted sequence prefills its prompt together with its output so far.
        token_ids, start = self.prompt.token_ids + self.output_ids, self.cached_token_count
        return token_ids[start:], list(range(start, len(token_ids))), 1


@dataclass(eq=False)
class ScoringSequence(Sequence):
    """Scores all completions in one forward pass. The result is each one's log-probability.

    The completions follow the prompt one after another, without their last tokens, whose logits
    are not needed. Each attends to the prompt and to itself only (tree attention).
    """

    completions: list[list[int]]

    @property
    def capacity(self) -> int:
        return self.prompt_length + sum(len(completion) - 1 for completion in self.completions)

    def process_logprobs(self, logprobs: FloatArray) -> None:
        scores = []
        next_row = 1  # Row 0 is the prompt's last token, and predicts every first token.
        for completion in self.completions:
            rows = [0, *range(next_row, next_row + len(completion) - 1)]
            scores.append(float(logprobs[rows, completion].sum()))
            next_row += len(completion) - 1
        self.result.set_result(scores)

    def _get_next_tokens(self) -> tuple[list[int], list[int], int]:
        token_ids, positions, logit_count = super()._get_next_tokens()
        for completion in self.completions:
            token_ids += completion[:-1]
            positions += range(self.prompt_length, self.prompt_length + len(completion) - 1)
            logit_count += len(completion) - 1
        return token_ids, positions, logit_count

    def _build_mask(self, start: int, end: int) -> NDArray[np.bool_]:
        mask = super()._build_mask(start, end)
        if start == self.prompt_length:
            lengths = [len(completion) - 1 for completion in self.completions]
            completion_indices = np.repeat(np.arange(len(lengths)), lengths)
            mask[:, start:] &= completion_indices[:, None] == completion_indices
        return mask
