"""Identifies an encoder's checkpoint, and selects its runtime: ONNX Runtime or torch."""

import json
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray
from PIL import Image
from safetensors import safe_open

from cvr_llm import config
from cvr_llm.arrays import FloatArray
from cvr_llm.errors import InputError
from cvr_llm.models import compute, hub
from cvr_llm.models.clip.architecture import OPEN_CLIP_WEIGHTS, parse_architecture
from cvr_llm.models.clip.onnx_towers import OnnxTowers, detect_weight_bits
from cvr_llm.models.clip.schedules import MERGE_SCHEDULES
from cvr_llm.storage.cache import make_key

_FINAL_NORM_BIAS = re.compile(r"(ln_final|ln_post|trunk\.norm)\.bias")


class Towers(Protocol):
    """The vision and text encoders of a model. Their embeddings are not normalized."""

    image_size: int
    center_crops: bool
    batch_size: int

    def get_logit_scale(self) -> float:
        """Return the learned factor from cosine similarities to logits."""

    def preprocess(self, image: Image.Image) -> NDArray[Any]:
        """Resize an RGB image into one input of `embed_images`."""

    def embed_images(self, images: Sequence[NDArray[Any]]) -> FloatArray:
        """Return the embeddings [images, dim] of preprocessed images."""

    def embed_texts(self, texts: Sequence[str]) -> tuple[FloatArray, int]:
        """Return the embeddings [texts, dim], and the number of texts that were truncated."""


class ClipCheckpoint:
    """A CLIP or SigLIP checkpoint, downloaded if necessary. Its weights load on first use.

    Args:
        name: A Hugging Face model ID or a local directory.
        exact: Compute in float32, without quantization or token merging.

    Attributes:
        fingerprint: Identifies the files: a Hub commit, or a hash of their content.
        signature: Identifies the trained weights, across copies and later commits.
        precision: The arithmetic in use. Stored embeddings are keyed by this string.
        embed_draft_texts: A faster, approximate `Towers.embed_texts`, if the model has one.
    """

    def __init__(self, name: str, exact: bool) -> None:
        self._name, self._exact, self._directory = name, exact, hub.fetch_model(name)
        self._is_open_clip = (self._directory / "open_clip_config.json").exists()
        file_name = "open_clip_config.json" if self._is_open_clip else "config.json"
        try:
            stored_config = json.loads((self._directory / file_name).read_bytes())
            model_config = stored_config["model_cfg" if self._is_open_clip else "text_config"]
            # Falsy unless the model can be exported to ONNX.
            architecture = self._is_open_clip and parse_architecture(self._directory, stored_config)
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f'Invalid encoder "{name}": expected a CLIP or SigLIP model in open_clip or'
                f" transformers format, such as {config.DEFAULT_MODELS['clip']}."
            ) from error
        is_openai = self._is_open_clip and "openai" in name.lower().rpartition("/")[2]
        if is_openai and not model_config.get("quick_gelu"):
            raise InputError(
                f'OpenAI\'s weights need QuickGELU: set "quick_gelu": true in the config of {name}.'
            )
        self.fingerprint = hub.compute_fingerprint(self._directory)
        self.signature = self._compute_signature()
        self.precision = "float32" if exact else f"half on {config.get_device_name()}"
        self.embed_draft_texts: Callable[[Sequence[str]], tuple[FloatArray, int]] | None = None
        self._lock = threading.Lock()
        self._towers: Towers | None = None
        if architecture and config.get_device_name() == "cpu":
            bits = 32 if exact else detect_weight_bits()
            schedules = {} if exact else MERGE_SCHEDULES.get(self.signature, {})
            towers = OnnxTowers(self._directory, architecture, self.fingerprint, bits, schedules)
            self._towers, self.precision = towers, f"{bits} bits"
            self.embed_draft_texts = towers.embed_draft_texts if "text" in schedules else None

    def get_towers(self) -> Towers:
        """Return the towers, loading them into torch on the first call if they need it."""
        with self._lock:
            self._towers = self._towers or compute.run_inference(self._load_torch_towers)
            return self._towers

    def _compute_signature(self) -> str:
        """Hash the final layer norms' biases, which are small and differ between training runs."""
        biases = []
        if (self._directory / OPEN_CLIP_WEIGHTS).exists():
            with safe_open(self._directory / OPEN_CLIP_WEIGHTS, "np") as weights:
                names = sorted(filter(_FINAL_NORM_BIAS.search, weights.keys()))
                if all(weights.get_slice(name).get_dtype() == "F32" for name in names):
                    biases = [weights.get_tensor(name).tolist() for name in names]
        return (make_key(biases) if biases else self.fingerprint)[:12]

    def _load_torch_towers(self) -> Towers:
        with compute.report_transformers_load(self._name):
            from cvr_llm.models.clip.torch_towers import OpenClipTowers, TransformersTowers

            towers_class = OpenClipTowers if self._is_open_clip else TransformersTowers
            return towers_class(self._directory, self._exact)
