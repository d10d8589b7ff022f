"""Runs CLIP and SigLIP on a CPU in ONNX Runtime, with open_clip's preprocessing and no torch."""

import html
import json
import logging
import string
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from safetensors import safe_open

from cvr_llm.arrays import FloatArray
from cvr_llm.errors import FatalError, summarize_error
from cvr_llm.models.clip import VERSION
from cvr_llm.models.clip.architecture import (
    OPEN_CLIP_WEIGHTS,
    Architecture,
    Modality,
    normalize_weight_name,
)
from cvr_llm.models.clip.schedules import MergeSchedule
from cvr_llm.models.engine.onnx_session import load_session

_STRIP_PUNCTUATION = str.maketrans("_", " ", string.punctuation.replace("_", ""))


@cache
def detect_weight_bits() -> int:
    """Return 8 if this CPU's int8 products cannot saturate (VNNI, Arm), or else 7 (plain AVX2)."""

    def export(directory: Path) -> None:
        from cvr_llm.models.engine.export.quantization import export_saturation_probe

        export_saturation_probe(directory)

    max_inputs = np.full((4, 64), 255, np.uint8)
    (sums,) = load_session("probe-1", export).run(None, {"input": max_inputs})
    return 8 if np.allclose(sums, 64 * 127) else 7


class OnnxTowers:
    """Implements `Towers`. Each tower is exported and loaded on first use.

    Args:
        directory: Holds an open_clip checkpoint.
        architecture: Its parsed config.
        fingerprint: Identifies the checkpoint in the cache of exports.
        bits: 32 for float32 weights, or 8 or 7 for int8 ones (see `detect_weight_bits`).
        schedules: The token merging schedule of each tower that has one.
    """

    batch_size = 4
    is_on_gpu = False

    def __init__(
        self,
        directory: Path,
        architecture: Architecture,
        fingerprint: str,
        bits: int,
        schedules: Mapping[Modality, MergeSchedule],
    ) -> None:
        self._directory, self._weights_path = directory, directory / OPEN_CLIP_WEIGHTS
        self._architecture, self._fingerprint = architecture, fingerprint
        self._bits, self._schedules = bits, schedules
        self._sessions: dict[str, Any] = {}
        self._locks = {name: threading.Lock() for name in ("vision", "text", "tokenizer")}
        self.image_size, self.center_crops = architecture.image_size, architecture.center_crops

    def get_logit_scale(self) -> float:
        with safe_open(self._weights_path, "np") as weights:
            return float(np.exp(weights.get_tensor("logit_scale").astype(float)))

    def preprocess(self, image: Image.Image) -> NDArray[Any]:
        """Return uint8 pixels [image_size, image_size, 3]. The graph normalizes them."""
        size = width = height = self.image_size
        if self.center_crops:
            width, height = (int(size * length / min(image.size)) for length in image.size)
        left, top = round((width - size) / 2), round((height - size) / 2)
        image = image.resize((width, height), Image.Resampling.BICUBIC)
        return np.asarray(image.crop((left, top, left + size, top + size)))

    def embed_images(self, images: Sequence[NDArray[Any]]) -> FloatArray:
        schedule, size = self._schedules.get("vision", {}), self.batch_size
        batches = (images[start : start + size] for start in range(0, len(images), size))
        return np.concatenate([self._run("vision", schedule, np.stack(batch)) for batch in batches])

    def embed_texts(self, texts: Sequence[str]) -> tuple[FloatArray, int]:
        return self._embed_texts(texts, schedule={})

    def embed_draft_texts(self, texts: Sequence[str]) -> tuple[FloatArray, int]:
        """Approximate `embed_texts` with token merging."""
        return self._embed_texts(texts, self._schedules["text"])

    def _embed_texts(self, texts: Sequence[str], schedule: MergeSchedule) -> tuple[FloatArray, int]:
        token_ids, is_truncated = zip(*map(self._tokenize, texts), strict=True)
        indices_by_length = defaultdict(list)  # Texts of equal length are batched without padding.
        for index, text_ids in enumerate(token_ids):
            indices_by_length[len(text_ids)].append(index)
        embeddings: dict[int, FloatArray] = {}
        for indices in indices_by_length.values():
            batch = self._embed_tokens(np.array([token_ids[index] for index in indices]))
            embeddings.update(zip(indices, self._run("text", schedule, batch), strict=True))
        return np.stack([embeddings[index] for index in range(len(texts))]), sum(is_truncated)

    def _tokenize(self, text: str) -> tuple[list[int], bool]:
        """Clean and tokenize `text` as open_clip does. Also return whether it was truncated."""
        from ftfy import fix_text

        with self._locks["tokenizer"]:
            tokenizer = self._tokenizer
        text = html.unescape(html.unescape(fix_text(text)))
        if self._architecture.text.is_causal:  # CLIP. Escape its "<|endoftext|>" token.
            encoding = tokenizer.encode(text.replace("<|", "< |"))
            return encoding.ids, bool(encoding.overflowing)
        encoding = tokenizer.encode(" ".join(text.translate(_STRIP_PUNCTUATION).lower().split()))
        # SigLIP attends to its padding. The graph repeats this one pad token to the full length.
        token_ids = [*encoding.ids, tokenizer.token_to_id(self._pad_token)]
        return token_ids[: self._architecture.context_length], bool(encoding.overflowing)

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self._directory / "tokenizer.json"))
        tokenizer.enable_truncation(self._architecture.context_length)
        tokenizer.no_padding()
        return tokenizer

    @cached_property
    def _pad_token(self) -> Any:
        return json.loads((self._directory / "tokenizer_config.json").read_bytes())["pad_token"]

    def _embed_tokens(self, token_ids: NDArray[np.int64]) -> FloatArray:
        """Look up [texts, tokens] -> [texts, tokens, width], without loading the whole table."""
        unique_ids, inverse = np.unique(token_ids, return_inverse=True)
        with safe_open(self._weights_path, "np") as weights:
            names = {normalize_weight_name(key): key for key in weights.keys() if "token" in key}  # noqa: SIM118
            table = weights.get_slice(names["text.token_embedding.weight"])
            rows = np.concatenate([table[index : index + 1] for index in unique_ids.tolist()])
        return rows.astype(np.float32)[inverse]

    def _run(self, modality: Modality, schedule: MergeSchedule, batch: NDArray[Any]) -> FloatArray:
        variant = "-".join(map(str, [modality, self._bits, *schedule.values()]))
        with self._locks[modality]:
            if variant not in self._sessions:
                self._sessions[variant] = self._load_session(variant, modality, schedule)
        (output,) = self._sessions[variant].run(None, {"input": batch})  # [batch, 1, dim]
        return np.asarray(output[:, 0])

    def _load_session(self, variant: str, modality: Modality, schedule: MergeSchedule) -> Any:
        def export(directory: Path) -> None:
            from cvr_llm.models.clip.export import TowerExporter

            message = "Exporting the encoder's %s tower to ONNX (first use only)"
            logging.getLogger(__name__).info(message, modality)
            exporter = TowerExporter(self._weights_path, self._architecture, modality, schedule)
            exporter.export(directory, self._bits)

        try:
            return load_session(f"{self._fingerprint[:16]}-{variant}-v{VERSION}", export)
        except Exception as error:
            raise FatalError(
                f"Cannot export {self._directory} to ONNX ({summarize_error(error)}):"
                " check its files and the free disk space."
            ) from error
