"""Joint embeddings of a task's text and images, for retrieving similar exemplars.

This is the multimodal encoder f_m in equation 3a of the CVR-LLM paper.
"""

import json
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from cvr_llm.arrays import FloatArray, l2_normalize
from cvr_llm.errors import InputError
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import compute, hub
from cvr_llm.models.clip.encoder import Clip
from cvr_llm.storage import cache


class ExemplarEncoder(Protocol):
    """A multimodal encoder. Embeddings are comparable only if the `fingerprint` is equal."""

    name: str
    fingerprint: str

    def encode(self, task: str, images: Sequence[LazyImage], descriptions: list[str]) -> FloatArray:
        """Return one unit-length embedding [dim].

        Args:
            task: The text of the question.
            images: The images that the question is about.
            descriptions: Captions of the images, used only if `images` is empty.
        """


class ClipEncoder:
    """Concatenates the CLIP embedding of the task with the mean embedding of its images."""

    def __init__(self, clip: Clip, name: str) -> None:
        self.name = name
        self.fingerprint = clip.fingerprint
        self._clip = clip

    def encode(self, task: str, images: Sequence[LazyImage], descriptions: list[str]) -> FloatArray:
        """See `ExemplarEncoder.encode`."""
        if images:
            image_embeddings = self._clip.embed_images(images)
        else:
            image_embeddings = self._clip.embed_texts(descriptions)
        mean_image_embedding = l2_normalize(image_embeddings.mean(axis=0))
        task_embedding = self._clip.embed_texts([task])[0]
        return l2_normalize(np.concatenate([task_embedding, mean_image_embedding]))


def is_blip2(name: str) -> bool:
    """Return whether the model `name` has the BLIP-2 architecture. May download it."""
    directory = hub.fetch_model(name.removeprefix("hf-hub:").removeprefix("hf:"))
    config_path = directory / "config.json"
    if not config_path.exists():
        return False
    return bool(json.loads(config_path.read_bytes()).get("model_type") == "blip-2")


class Blip2Encoder:
    """Averages the query tokens of BLIP-2's Q-Former, which attend to the task and one image."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._directory = hub.fetch_model(name)
        self.fingerprint = hub.compute_fingerprint(self._directory)

    def encode(self, task: str, images: Sequence[LazyImage], descriptions: list[str]) -> FloatArray:
        """See `ExemplarEncoder.encode`. Raises InputError if `images` is empty."""
        if not images:
            raise InputError("BLIP-2 needs images, not descriptions: omit the encoder setting.")
        embeddings = [
            cache.get_or_compute(
                cache.make_key("q-former", self.fingerprint, task, image.key),
                partial(compute.run_inference, partial(self._run_q_former, task, image)),
            )
            for image in images
        ]
        return l2_normalize(l2_normalize(embeddings).mean(axis=0))

    def _run_q_former(self, task: str, image: LazyImage) -> list[float]:
        processor, model = self._processor_and_model
        inputs = processor(
            images=image.load(), text=task, truncation=True, max_length=128, return_tensors="pt"
        )
        output = compute.call_with_cpu_fallback(
            model, lambda: model(**inputs.to(model.device), use_image_text_matching_head=True)
        )
        query_embeddings = output.text_embeds[0, : model.config.num_query_tokens]
        return list(query_embeddings.mean(0).tolist())

    @cached_property
    def _processor_and_model(self) -> tuple[Any, Any]:
        with compute.report_transformers_load(self.name):
            from transformers import AutoProcessor, Blip2ForImageTextRetrieval

            model_class: Any = Blip2ForImageTextRetrieval
            model, loading_info = model_class.from_pretrained(
                self._directory, dtype=compute.get_dtype(exact=True), output_loading_info=True
            )
            if loading_info["missing_keys"]:  # Those weights would be randomly initialized.
                raise InputError(
                    f"{self.name} is not a BLIP-2 retrieval model: try Salesforce/blip2-itm-vit-g."
                )
            processor = AutoProcessor.from_pretrained(self._directory, trust_remote_code=False)
            return processor, compute.move_to_device(model)
