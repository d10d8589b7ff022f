"""Object detection of the 80 COCO classes with DETR. Results are cached by image key.

On a CPU the model runs in ONNX Runtime, on the caller's thread, and torch is not imported.
"""

import json
import threading
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from PIL import Image

from cvr_llm import config
from cvr_llm.arrays import FloatArray, logit, softmax
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import compute, hub
from cvr_llm.models.coco_classes import COCO_CLASSES
from cvr_llm.models.engine.onnx_session import load_session
from cvr_llm.storage.cache import get_or_compute, make_key
from cvr_llm.storage.versions import get_version_key

MODEL_NAME = "facebook/detr-resnet-50"
_SHORT_SIDE = 512  # of the model's input, unless the long side would then exceed its maximum
_MAX_LONG_SIDE = 853
_MAX_ASPECT_RATIO = 16  # A thinner image is stretched.
_PIXEL_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_PIXEL_STD = np.array([0.229, 0.224, 0.225], np.float32)
_FEATURE_STRIDE = 32  # pixels per cell of the backbone's feature map
_MIN_SCORE = 0.3
_EXPORT_VERSION = 1
_CONTENT_HASH_LENGTH = 64  # An image's key starts with the SHA-256 of its source file.

# Each run takes one core, and about 100 MB.
MAX_CONCURRENCY = min(config.get_cpu_count(), 8)
_RUN_SEMAPHORE = threading.Semaphore(MAX_CONCURRENCY)
_LOAD_LOCK = threading.Lock()


class Detection(TypedDict):
    """One detected object."""

    name: str
    score: float
    box: list[float]  # left, top, right and bottom, each in 0..1


class DetectionResult(TypedDict):
    """The detector's output for one image, as it is stored in the cache."""

    detections: list[Detection]
    presence: dict[str, float]  # per class, the logit of its highest score, without a threshold


def detect_objects(image: LazyImage) -> DetectionResult:
    """Detect the objects in `image`. On a cache hit, neither it nor the model is loaded."""

    def decode_and_detect() -> DetectionResult:
        pixels = _preprocess_image(image.load())
        run_model = _run_onnx if config.get_device_name() == "cpu" else _run_torch
        return _decode_outputs(run_model(pixels))

    key = make_key(get_fingerprint(), image.key)
    return get_or_compute(key, decode_and_detect, sources=[image.key[:_CONTENT_HASH_LENGTH]])


@cache
def get_fingerprint() -> str:
    """Return a hash of the weights and the code version, for cache keys. May download the model."""
    weights_fingerprint = hub.compute_fingerprint(hub.fetch_model(MODEL_NAME))
    return make_key("detect", weights_fingerprint, get_version_key("detections"))


def _preprocess_image(image: Image.Image) -> FloatArray:
    """Return normalized pixels [1, 3, height, width], as transformers' processor does."""
    short, long = sorted(image.size)
    short = max(short, long // _MAX_ASPECT_RATIO)
    target = min(_SHORT_SIDE, _MAX_LONG_SIDE * short / long)
    short, long = round(target), int(target * long / short)
    size = (short, long) if image.width < image.height else (long, short)
    pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR), np.float32) / 255
    return ((pixels - _PIXEL_MEAN) / _PIXEL_STD).transpose(2, 0, 1)[None].copy()


def _decode_outputs(outputs: FloatArray) -> DetectionResult:
    """Decode each query's class logits, box center and box size: [queries, classes + 1 + 4]."""
    logits, centers, sizes = np.split(outputs.astype(float), [-4, -2], axis=1)
    probabilities = softmax(logits)[:, :-1]  # The last class is "no object".
    boxes = np.hstack([centers - sizes / 2, centers + sizes / 2]).clip(0, 1).tolist()
    class_names = _read_class_names()
    detections = [
        Detection(name=class_names[row.argmax()], score=float(row.max()), box=box)
        for row, box in zip(probabilities, boxes, strict=True)
        if row.max() > _MIN_SCORE
    ]
    max_logits = logit(probabilities.max(axis=0)).round(3).tolist()
    presence = {name: max_logits[class_names.index(name)] for name in COCO_CLASSES}
    return DetectionResult(detections=detections, presence=presence)


@cache
def _read_class_names() -> list[str]:
    names = json.loads((hub.fetch_model(MODEL_NAME) / "config.json").read_bytes())["id2label"]
    return [names[str(index)] for index in range(len(names))]


def _run_onnx(pixels: FloatArray) -> FloatArray:
    with _LOAD_LOCK:
        session = _load_session()
    row_count, column_count = (-(-side // _FEATURE_STRIDE) for side in pixels.shape[2:])
    inputs = {"pixels": pixels, "positions": _encode_positions(row_count, column_count)}
    with _RUN_SEMAPHORE:
        (outputs,) = session.run(None, inputs)
    return np.asarray(outputs[0])


def _encode_positions(row_count: int, column_count: int) -> FloatArray:
    """Return DETR's sinusoidal position embeddings of a feature map: [1, cells, 256]."""
    coordinates = np.indices((row_count, column_count)).reshape(2, -1).T + 1  # [cells, 2]
    frequencies = 2 * np.pi / 10000 ** (np.arange(64) / 64)
    angles = (coordinates / [row_count, column_count])[..., None] * frequencies
    embeddings = np.stack([np.sin(angles), np.cos(angles)], axis=-1)  # [cells, 2, 64, 2]
    return embeddings.reshape(1, len(coordinates), -1).astype(np.float32)


@cache
def _load_session() -> Any:
    def export(directory: Path) -> None:
        from cvr_llm.models.detector_export import export_detector

        export_detector(hub.fetch_model(MODEL_NAME) / "model.safetensors", directory)

    with compute.report_model_load(MODEL_NAME):
        return load_session(f"{get_fingerprint()[:16]}-detector-v{_EXPORT_VERSION}", export)


def _run_torch(pixels: FloatArray) -> FloatArray:
    def run_model() -> FloatArray:
        import torch

        model, inputs = _load_torch_model(), torch.from_numpy(pixels)
        # After a fallback to the CPU, oneDNN would cache primitives for every input size.
        with torch.backends.mkldnn.flags(enabled=False, deterministic=None, allow_tf32=None):
            outputs = compute.call_with_cpu_fallback(model, lambda: model(inputs.to(model.device)))
        return torch.cat([outputs.logits[0], outputs.pred_boxes[0]], dim=1).cpu().numpy()

    return compute.run_inference(run_model)


@cache
def _load_torch_model() -> Any:
    with compute.report_transformers_load(MODEL_NAME):
        from transformers import AutoModelForObjectDetection

        model = AutoModelForObjectDetection.from_pretrained(hub.fetch_model(MODEL_NAME))
        return compute.move_to_device(model)
