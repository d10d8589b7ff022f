"""Runs a Llama-like transformers model on packed sequences. Used on GPUs and with `--exact`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from cvr_llm.arrays import FloatArray
from cvr_llm.models.engine.checkpoint import ChatCheckpoint
from cvr_llm.models.engine.sequence import SequenceInput


class TorchModelRunner:
    """A `ModelRunner` that replaces the decoder's attention with `_compute_packed_attention`."""

    def __init__(self, checkpoint: ChatCheckpoint) -> None:
        self.config, self.chat_template = checkpoint.get_model_config(), checkpoint.chat_template
        self._processor, self._model = checkpoint.processor, checkpoint.model
        self._to_tensor = partial(torch.tensor, device=self._model.device)
        self._decoder = checkpoint.decoder
        self._decoder.set_attn_implementation("cvr_packed")

    def allocate_kv_cache(self, capacity: int) -> Tensor:
        shape = self.config.get_kv_cache_shape(capacity)
        return torch.empty(shape, dtype=self._model.dtype, device=self._model.device)

    @torch.inference_mode()
    def encode_image(self, image: Image.Image) -> FloatArray:
        pixels = self._processor.image_processor([image], return_tensors="pt")["pixel_values"]
        output = self._model.model.get_image_features(pixels.to(self._model.device))
        return _to_numpy(output.pooler_output[0].flatten(end_dim=-2))

    @torch.inference_mode()
    def compute_hidden_states(self, sequence_input: SequenceInput) -> FloatArray:
        captured: list[Tensor] = []
        layer = self._decoder.layers[self.config.embedding_layer_count - 1]
        with layer.register_forward_hook(lambda _layer, _args, output: captured.append(output[0])):
            self._run_decoder([sequence_input])
        return _to_numpy(captured[0])

    @torch.inference_mode()
    def compute_logits(self, inputs: list[SequenceInput]) -> FloatArray:
        lengths = [len(sequence_input.token_ids) for sequence_input in inputs]
        outputs = self._run_decoder(inputs).split(lengths)
        last_states = [
            hidden_states[-sequence_input.logit_count :]
            for hidden_states, sequence_input in zip(outputs, inputs, strict=True)
        ]
        return _to_numpy(self._model.lm_head(torch.cat(last_states)))

    def _run_decoder(self, inputs: list[SequenceInput]) -> Any:
        """Return the final hidden states of all inputs, [tokens, hidden_size]."""
        positions = np.concatenate([sequence_input.positions for sequence_input in inputs])
        return self._decoder(
            inputs_embeds=torch.cat(list(map(self._embed_tokens, inputs)))[None],
            position_ids=self._to_tensor(positions)[None],
            use_cache=False,
            sequence_inputs=list(map(self._move_masks_to_device, inputs)),  # For the attention.
        ).last_hidden_state[0]

    def _embed_tokens(self, sequence_input: SequenceInput) -> Tensor:
        embeddings: Tensor = self._decoder.embed_tokens(self._to_tensor(sequence_input.token_ids))
        if len(sequence_input.image_features):
            indices = sequence_input.get_image_indices(self.config.image_token_id)
            features = self._to_tensor(sequence_input.image_features)
            embeddings[self._to_tensor(indices)] = features.to(embeddings.dtype)
        return embeddings

    def _move_masks_to_device(self, sequence_input: SequenceInput) -> SequenceInput:
        blocks = [
            (start, end, None if mask is None else self._to_tensor(mask))
            for start, end, mask in sequence_input.blocks
        ]
        return replace(sequence_input, blocks=blocks)


def _to_numpy(tensor: Tensor) -> FloatArray:
    return np.asarray(tensor.float().cpu().numpy())


def _compute_packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **kwargs: Any
) -> tuple[Tensor, None]:
    """Attend within each sequence: [1, heads, tokens, head_dim] -> [1, tokens, heads, head_dim]."""

    def attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        return scaled_dot_product_attention(
            query[None], keys[None], values[None], mask, scale=kwargs["scaling"], enable_gqa=True
        )

    inputs = kwargs["sequence_inputs"]
    lengths = [len(sequence_input.token_ids) for sequence_input in inputs]
    queries = query[0].split(lengths, dim=1)
    new_kvs = torch.cat([key, value]).split(lengths, dim=2)
    outputs = []
    for sequence_input, sequence_query, new_kv in zip(inputs, queries, new_kvs, strict=True):
        outputs += sequence_input.run_attention(module.layer_idx, sequence_query, new_kv, attend)
    return torch.cat(outputs, dim=2).transpose(1, 2), None


AttentionInterface.register("cvr_packed", _compute_packed_attention)
