"""Attention for a batch of sequences in one call, over a KV cache with a row for each."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from cvr_llm.models.engine.sequence import SequenceInput

ATTENTION_NAME = "cvr_padded"
_MIN_DECODE_LENGTH = 128
# Not cuDNN, which builds a plan for each new shape.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class PaddedBatch:
    """The attention inputs of one forward pass, which all layers share."""

    kv_cache: Tensor  # [layers, 2, rows, kv_heads, length, head_dim]
    mask: Tensor  # [rows, queries, length], True where a query attends.
    rows: Tensor  # [tokens]: each packed token's row,
    query_indices: Tensor  # its index among that row's queries,
    cache_indices: Tensor  # and its index in that row's KV cache.

    @classmethod
    def for_prefill(cls, inputs: list[SequenceInput], like: Tensor) -> PaddedBatch:
        """Copy the cached prefixes of `inputs` into a batch with the dtype and device of `like`."""
        length = max(item.offset + len(item.token_ids) for item in inputs)
        kv_cache = like.new_empty(_get_batch_shape(inputs[0], len(inputs), length))
        mask = np.zeros((len(inputs), max(len(item.token_ids) for item in inputs), length), bool)
        indices = []
        for row, item in enumerate(inputs):
            _load_row(kv_cache[:, :, row], item)
            for start, end, block_mask in item.blocks:
                queries = slice(start - item.offset, end - item.offset)
                mask[row, queries, :end] = True if block_mask is None else block_mask
            indices += [(row, index, item.offset + index) for index in range(len(item.token_ids))]
        to_tensor = partial(torch.tensor, device=like.device)
        return cls(kv_cache, to_tensor(mask), *to_tensor(np.transpose(indices)))

    @classmethod
    def for_decode(cls, kv_cache: Tensor, positions: Tensor) -> PaddedBatch:
        """Describe one new token for each row of `kv_cache`, at `positions` [rows]."""
        rows = torch.arange(len(positions), device=positions.device)
        mask = torch.arange(kv_cache.shape[-2], device=positions.device) <= positions[:, None, None]
        return cls(kv_cache, mask, rows, torch.zeros_like(rows), positions)

    def copy_to_sequences(self, inputs: list[SequenceInput]) -> None:
        """Store the new keys and values of a prefill in each sequence's own KV cache."""
        for row, item in enumerate(inputs):
            new_tokens = slice(item.offset, item.offset + len(item.token_ids))
            item.kv_cache[..., new_tokens, :] = self.kv_cache[:, :, row, :, new_tokens]


class DecodeCache:
    """The KV cache of the decoding sequences, as one tensor with a row for each.

    A sequence is copied in at its first decoding step, and back only when the shape changes.
    """

    def __init__(self) -> None:
        self.kv_cache = torch.empty(0)
        self._rows: dict[Tensor, int] = {}  # By the identity of a sequence's own KV cache.

    @property
    def row_count(self) -> int:
        return self.kv_cache.shape[2]

    def assign_rows(self, inputs: list[SequenceInput], like: Tensor) -> list[int]:
        """Return the row of each of `inputs`, and evict all other sequences.

        `like` has the model's dtype and device, which change if it moves to the CPU.
        """
        sequence_caches = {item.kv_cache for item in inputs}
        self._rows = {cache: row for cache, row in self._rows.items() if cache in sequence_caches}
        capacities = [item.kv_cache.shape[-2] for item in inputs]
        shape = _get_batch_shape(inputs[0], *get_decode_shape(capacities))
        if shape != self.kv_cache.shape or like.device != self.kv_cache.device:
            self._reallocate_cache(shape, like)
        free_rows = sorted(set(range(self.row_count)).difference(self._rows.values()))
        for item in inputs:
            if item.kv_cache not in self._rows:
                row = self._rows[item.kv_cache] = free_rows.pop()
                _load_row(self.kv_cache[:, :, row], item)
        return [self._rows[item.kv_cache] for item in inputs]

    def _reallocate_cache(self, shape: tuple[int, ...], like: Tensor) -> None:
        for cache, row in self._rows.items():
            cache.copy_(self.kv_cache[:, :, row, :, : cache.shape[-2]])
        self._rows = {}
        self.kv_cache = torch.empty(0)  # Free the old tensor first.
        self.kv_cache = like.new_empty(shape)


def get_decode_shape(capacities: list[int]) -> tuple[int, int]:
    """Return the row count and length of a `DecodeCache`: powers of two, which rarely change."""
    length = max(_MIN_DECODE_LENGTH, *capacities)
    return 1 << (len(capacities) - 1).bit_length(), 1 << (length - 1).bit_length()


def _get_batch_shape(item: SequenceInput, row_count: int, length: int) -> tuple[int, ...]:
    layer_count, _, kv_head_count, _, head_dim = item.kv_cache.shape
    return layer_count, 2, row_count, kv_head_count, length, head_dim


def _load_row(row: Tensor, item: SequenceInput) -> None:
    row[..., : item.offset, :] = item.kv_cache[..., : item.offset, :]
    row[..., item.offset :, :] = 0  # Uninitialized NaN would propagate through the mask.


def _compute_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **kwargs: Any
) -> tuple[Tensor, None]:
    """Attend within each sequence: [1, heads, tokens, head_dim] -> [1, tokens, heads, head_dim]."""
    batch: PaddedBatch = kwargs["padded_batch"]
    keys, values = batch.kv_cache[module.layer_idx]
    keys[batch.rows, :, batch.cache_indices] = key[0].transpose(0, 1)
    values[batch.rows, :, batch.cache_indices] = value[0].transpose(0, 1)
    row_count, kv_head_count, _, head_dim = keys.shape
    queries = query.new_zeros(row_count, query.shape[1], batch.mask.shape[1], head_dim)
    queries[batch.rows, :, batch.query_indices] = query[0].transpose(0, 1)
    # Fold the query heads of each KV head into the query axis, since no fused kernel supports both
    # grouped-query attention and a mask.
    grouped_queries = queries.view(row_count, kv_head_count, -1, head_dim)
    mask = batch.mask[:, None].repeat(1, 1, module.num_key_value_groups, 1)
    with sdpa_kernel(_BACKENDS):
        output = scaled_dot_product_attention(
            grouped_queries, keys, values, mask, scale=kwargs["scaling"]
        )
    return output.reshape(queries.shape)[batch.rows, :, batch.query_indices][None], None


AttentionInterface.register(ATTENTION_NAME, _compute_attention)
