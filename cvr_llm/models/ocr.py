"""The three OCR models in RapidOCR's wheel: line detection, 180° classification and recognition.

They are called separately, because RapidOCR's pipeline rotates each line by itself and discards
the lines that it cannot recognize.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cvr_llm import config
from cvr_llm.arrays import FloatArray

# RapidOCR is not thread-safe. With a lock instead, each calling thread's malloc arena would retain
# the detector's activations, which take up to 300 MB.
_EXECUTOR = ThreadPoolExecutor(1, thread_name_prefix="cvr-ocr")


class Recognition(NamedTuple):
    """The text of one line image."""

    text: str
    confidence: float
    offsets: list[float]  # the centre of each non-space character, as a fraction of the width


def detect_lines(image: Image.Image) -> FloatArray:
    """Return the corners of each text line in pixels, [n, 4, 2]. `image` is not enlarged."""
    boxes = _call_engine(lambda ocr: ocr(image, use_det=True, use_cls=False, use_rec=False)).boxes
    return np.zeros((0, 4, 2)) if boxes is None else np.asarray(boxes, float)


def classify_upside_down(line_images: Sequence[Image.Image]) -> FloatArray:
    """Return the probability that each of one or more line images is rotated by 180°, [n]."""
    _, output = _call_engine(lambda ocr: ocr.cls_and_rotate(_to_bgr(line_images)))
    return np.array([score if label == "180" else 1 - score for label, score in output.cls_res])


def recognize_lines(line_images: Sequence[Image.Image]) -> list[Recognition]:
    """Recognize each line image as it is oriented. The text may be empty."""
    if not line_images:
        return []
    output = _call_engine(lambda ocr: ocr.recognize_txt(_to_bgr(line_images)))
    recognitions = []
    for text, score, info in zip(output.txts, output.scores, output.word_results, strict=True):
        offsets = [(step + 0.5) / info.line_txt_len for word in info.word_cols for step in word]
        recognitions.append(Recognition(text, float(score), offsets))
    return recognitions


def _to_bgr(images: Sequence[Image.Image]) -> list[Any]:
    return [np.ascontiguousarray(np.asarray(image)[..., ::-1]) for image in images]


def _call_engine(function: Callable[[Any], Any]) -> Any:
    return _EXECUTOR.submit(lambda: function(_load_engine())).result()


@cache
def _load_engine() -> Any:
    from rapidocr import RapidOCR

    return RapidOCR(
        params={
            "Global.log_level": "error",
            "Global.return_word_box": True,
            "Global.use_preprocess_img": False,
            "Global.use_vertical_padding": False,
            "EngineConfig.onnxruntime.intra_op_num_threads": config.get_thread_count(),
            "Det.limit_side_len": 32,
            "Rec.rec_batch_num": 1,  # A batch pads its lines to the longest.
        }
    )
