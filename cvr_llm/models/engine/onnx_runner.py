"""Runs an int8 Llama-like model in ONNX Runtime, without importing torch or transformers.

The graph is a set of stages, and its `stage` input selects the one to run. Attention is computed
between stages, in numpy, so that each sequence's KV cache is read in place. With L layers:

    VISION_STAGE      pixels [1, size * size * 3]      -> image features
    EMBEDDING_STAGE   token IDs [tokens, 1]            -> hidden states
    0                 hidden states                    -> hidden states | QKV of layer 0
    1 to L - 1        hidden states | attention output -> hidden states | QKV of that layer
    L                 hidden states | attention output -> logits

Here "|" is concatenation along the last axis.
"""

import json
import math
from typing import Any

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from cvr_llm.arrays import FloatArray, log_softmax
from cvr_llm.models.engine.chat_template import ChatTemplate, compile_template
from cvr_llm.models.engine.model_runner import CPU_MAX_KV_BYTES, CPU_MAX_PREFILL_TOKENS, ModelConfig
from cvr_llm.models.engine.sequence import SequenceInput

VISION_STAGE = -2
EMBEDDING_STAGE = -1
_MAX_TOKENS_PER_RUN = 256  # Larger runs are no faster, and ONNX Runtime keeps their memory.


class OnnxModelRunner:
    """A `ModelRunner` for an ONNX Runtime session of a graph from `export_chat_model`."""

    max_prefill_tokens = CPU_MAX_PREFILL_TOKENS

    def __init__(self, session: Any) -> None:
        from tokenizers import Tokenizer

        self._session = session
        metadata = session.get_modelmeta().custom_metadata_map
        self.config = ModelConfig(**json.loads(metadata["config"]))
        template = json.loads(metadata["chat_template"])
        apply = compile_template(template["source"] or "", json.loads(metadata["special_tokens"]))
        tokenizer = Tokenizer.from_str(metadata["tokenizer"])
        self.chat_template = ChatTemplate(tokenizer, apply, **template)
        self._rope_frequencies, self._rope_scale = json.loads(metadata["rope"])

    def allocate_kv_cache(self, capacity: int) -> FloatArray:
        return np.empty(self.config.get_kv_cache_shape(capacity), np.float32)

    def fits_in_memory(self, capacities: list[int]) -> bool:
        element_count = math.prod(self.config.get_kv_cache_shape(sum(capacities)))
        return element_count * np.float32().itemsize <= CPU_MAX_KV_BYTES

    def release_memory(self, move_to_cpu: bool) -> bool:
        return False

    def encode_image(self, image: Image.Image) -> FloatArray:
        return self._run_stage(VISION_STAGE, np.asarray(image, np.float32).reshape(1, -1))

    def compute_hidden_states(self, sequence_input: SequenceInput) -> FloatArray:
        layer_count = self.config.embedding_layer_count
        stage_input = self._run_layers(layer_count, [sequence_input])
        hidden_states, _ = self._run_until_attention(layer_count, stage_input)
        return hidden_states

    def compute_logprobs(self, inputs: list[SequenceInput]) -> list[FloatArray]:
        rows: list[int] = []
        end = 0
        for sequence_input in inputs:
            end += len(sequence_input.token_ids)
            rows += range(end - sequence_input.logit_count, end)
        stage_input = self._run_layers(self.config.layer_count, inputs)
        logits = self._run_stage(self.config.layer_count, stage_input[rows])
        ends = np.cumsum([sequence_input.logit_count for sequence_input in inputs])
        return list(map(log_softmax, np.split(logits, ends[:-1])))

    # Idle BLAS threads would spin on ONNX Runtime's cores. Their count also affects rounding.
    @threadpool_limits.wrap(limits=1, user_api="blas")  # type: ignore[untyped-decorator]
    def _run_layers(self, layer_count: int, inputs: list[SequenceInput]) -> FloatArray:
        """Run the first `layer_count` attentions, and return the input of the next stage."""
        head_count, kv_head_count = self.config.head_count, self.config.kv_head_count
        ends = np.cumsum([len(sequence_input.token_ids) for sequence_input in inputs])
        positions = np.concatenate([sequence_input.positions for sequence_input in inputs])
        angles = np.outer(positions.astype(np.float32), np.float32(self._rope_frequencies))
        cos, sin = self._rope_scale * np.cos(angles), self._rope_scale * np.sin(angles)
        stage_input = np.concatenate(list(map(self._embed_tokens, inputs)))
        for layer_index in range(layer_count):
            hidden_states, qkv = self._run_until_attention(layer_index, stage_input)
            _apply_rope(qkv[: head_count + kv_head_count], cos, sin)
            outputs = []
            for sequence_input, heads in zip(inputs, np.split(qkv, ends[:-1], 1), strict=True):
                query = heads[:head_count]
                new_kv = heads[head_count:].reshape(2, kv_head_count, -1, self.config.head_dim)
                outputs += _attend_in_blocks(sequence_input, layer_index, query, new_kv)
            stage_input = np.hstack([hidden_states, np.concatenate(outputs)])
        return stage_input

    def _embed_tokens(self, sequence_input: SequenceInput) -> FloatArray:
        token_ids = np.array(sequence_input.token_ids, np.float32)  # All stages take float32.
        embeddings = self._run_stage(EMBEDDING_STAGE, token_ids[:, None])
        if len(sequence_input.image_features):
            indices = sequence_input.get_image_indices(self.config.image_token_id)
            embeddings[indices] = sequence_input.image_features
        return embeddings

    def _run_until_attention(
        self, stage: int, stage_input: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return hidden states [tokens, hidden_size] and QKV [all heads, tokens, head_dim]."""
        config = self.config
        qkv_size = (config.head_count + 2 * config.kv_head_count) * config.head_dim
        output = self._run_stage(stage, stage_input)
        qkv = output[:, -qkv_size:].reshape(len(output), -1, config.head_dim)
        return output[:, :-qkv_size], qkv.swapaxes(0, 1)

    def _run_stage(self, stage: int, stage_input: FloatArray) -> FloatArray:
        outputs = []
        for start in range(0, len(stage_input), _MAX_TOKENS_PER_RUN):
            chunk = stage_input[start : start + _MAX_TOKENS_PER_RUN]
            outputs += self._session.run(None, {"stage": np.array(stage), "input": chunk})
        return np.concatenate(outputs)


def _apply_rope(heads: FloatArray, cos: FloatArray, sin: FloatArray) -> None:
    """Apply rotary position embeddings to `heads` [heads, tokens, head_dim], in place."""
    x1, x2 = np.split(heads, 2, axis=-1)
    x1[...], x2[...] = x1 * cos - x2 * sin, x2 * cos + x1 * sin


def _attend_in_blocks(
    sequence_input: SequenceInput, layer_index: int, query: FloatArray, new_kv: FloatArray
) -> list[FloatArray]:
    """Append `new_kv` to the KV cache, and return the attention output of each block.

    `query` is [heads, tokens, head_dim], and `new_kv` is [2, kv_heads, tokens, head_dim].
    """
    (keys, values), offset = sequence_input.kv_cache[layer_index], sequence_input.offset
    new_tokens = slice(offset, offset + len(sequence_input.token_ids))
    keys[:, new_tokens], values[:, new_tokens] = new_kv
    return [
        _attend(query[:, start - offset : end - offset], keys[:, :end], values[:, :end], mask)
        for start, end, mask in sequence_input.blocks
    ]


def _attend(query: FloatArray, keys: FloatArray, values: FloatArray, mask: Any) -> FloatArray:
    """Compute grouped-query attention, and return [queries, heads * head_dim].

    Args:
        query: [heads, queries, head_dim]
        keys: [kv_heads, tokens, head_dim]
        values: [kv_heads, tokens, head_dim]
        mask: None, or [queries, tokens] with False only in its last `queries` columns.
    """
    head_count, query_count, head_dim = query.shape
    grouped_query = (query * head_dim**-0.5).reshape(len(keys), -1, head_dim)
    weights = (grouped_query @ keys.swapaxes(1, 2)).reshape(head_count, query_count, -1)
    if mask is not None:
        np.copyto(weights[..., -query_count:], -np.inf, where=~mask[:, -query_count:])
    # Softmax in place. Its division is applied to the output, which is smaller.
    weights -= weights.max(axis=-1, keepdims=True)
    np.exp(weights, out=weights)
    output = (weights.reshape(*grouped_query.shape[:2], -1) @ values).reshape(query.shape)
    output /= weights.sum(axis=-1, keepdims=True)
    return np.asarray(output.swapaxes(0, 1).reshape(query_count, -1))
