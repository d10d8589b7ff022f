"""Runs any open_clip checkpoint, or a transformers CLIP or SigLIP, in torch on any device."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from transformers import AutoModel, AutoProcessor, dynamic_module_utils

from cvr_llm.arrays import FloatArray
from cvr_llm.models import compute

_CPU_BATCH_SIZE = 8
_GPU_BATCH_SIZE = 128


class _TorchTowers:
    """Implements `Towers` for a model whose subclass sets these three functions."""

    _tokenize: Callable[[list[str]], Tensor]  # -> padded token IDs [texts, context_length]
    _encode_images: Callable[[Tensor], Tensor]  # [images, 3, size, size] -> [images, dim]
    _encode_texts: Callable[[Tensor], Tensor]  # [texts, context_length] -> [texts, dim]

    def __init__(self, model: Any, exact: bool) -> None:
        self._model, self._exact = compute.move_to_device(model), exact
        self.is_on_gpu = next(model.parameters()).device.type != "cpu"
        self.batch_size = _GPU_BATCH_SIZE if self.is_on_gpu else _CPU_BATCH_SIZE

    def get_logit_scale(self) -> float:
        return float(self._model.logit_scale.detach().exp())

    def embed_images(self, images: Sequence[NDArray[Any]]) -> FloatArray:
        pixels = torch.from_numpy(np.stack(images))
        return compute.run_inference(partial(self._forward, self._encode_images, pixels))

    def embed_texts(self, texts: Sequence[str]) -> tuple[FloatArray, int]:
        token_ids = self._tokenize(list(texts))
        # A text is truncated if appending a word does not change its tokens.
        is_truncated = (token_ids == self._tokenize([f"{text} more" for text in texts])).all(1)
        embeddings = compute.run_inference(partial(self._forward, self._encode_texts, token_ids))
        return embeddings, int(is_truncated.sum())

    def _forward(self, encode: Callable[[Tensor], Tensor], inputs: Tensor) -> FloatArray:
        """Encode `inputs`. Out of GPU memory, halve `batch_size`, and at 1 move to the CPU."""
        while True:
            try:
                batches = inputs.split(self.batch_size if self.is_on_gpu else len(inputs))
                return np.concatenate([self._run_batch(encode, batch) for batch in batches])
            except RuntimeError as error:
                if not (self.is_on_gpu and compute.is_out_of_memory(error)):
                    raise
            if smaller_size := min(self.batch_size, len(inputs)) // 2:
                self.batch_size = smaller_size
                message = "The GPU is out of memory: encoding in batches of %d."
                logging.getLogger(__name__).warning(message, self.batch_size)
            else:
                compute.move_to_cpu(self._model)
                self.is_on_gpu, self.batch_size = False, _CPU_BATCH_SIZE

    def _run_batch(self, encode: Callable[[Tensor], Tensor], batch: Tensor) -> FloatArray:
        device = next(self._model.parameters()).device
        dtype = compute.get_dtype(self._exact, device)
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            return np.asarray(encode(batch.to(device)).float().cpu())


class OpenClipTowers(_TorchTowers):
    """The towers of the open_clip checkpoint in `directory`."""

    def __init__(self, directory: Path, exact: bool) -> None:
        # open_clip cannot pass trust_remote_code=False. This refuses such code without a prompt.
        dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0
        # Unlike open_clip's other factories, this one fails if the weights are missing.
        model, self._transform = open_clip.create_model_from_pretrained(f"local-dir:{directory}")
        super().__init__(model, exact)
        self._tokenize = open_clip.get_tokenizer(f"local-dir:{directory}")
        self._encode_images, self._encode_texts = model.encode_image, model.encode_text
        self.image_size: int = max(np.atleast_1d(model.visual.preprocess_cfg["size"]))
        self.center_crops: bool = model.visual.preprocess_cfg.get("resize_mode") != "squash"

    def preprocess(self, image: Image.Image) -> NDArray[Any]:
        return np.asarray(self._transform(image))


class TransformersTowers(_TorchTowers):
    """The towers of the transformers CLIP or SigLIP checkpoint in `directory`."""

    def __init__(self, directory: Path, exact: bool) -> None:
        model = AutoModel.from_pretrained(directory, dtype=torch.float32, trust_remote_code=False)
        if model.config.model_type not in ("clip", "siglip"):
            raise ValueError(f'model_type is "{model.config.model_type}", expected clip or siglip')
        super().__init__(model, exact)
        self._processor = AutoProcessor.from_pretrained(directory, trust_remote_code=False)
        self._tokenize = self._tokenize_escaped
        self._encode_images = lambda pixels: model.get_image_features(pixels).pooler_output
        self._encode_texts = lambda token_ids: model.get_text_features(token_ids).pooler_output
        self.image_size: int = model.config.vision_config.image_size
        self.center_crops: bool = model.config.model_type == "clip"

    def preprocess(self, image: Image.Image) -> NDArray[Any]:
        return np.asarray(self._processor.image_processor(image)["pixel_values"][0])

    def _tokenize_escaped(self, texts: list[str]) -> Any:
        return self._processor.tokenizer(
            [text.lower().replace("<", "< ") for text in texts],  # Escape special tokens.
            padding="max_length",
            truncation=True,
            max_length=self._model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )["input_ids"]
