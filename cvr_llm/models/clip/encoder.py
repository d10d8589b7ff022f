"""L2-normalized CLIP embeddings of texts and images, cached on disk."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cvr_llm import config
from cvr_llm.arrays import FloatArray, l2_normalize
from cvr_llm.errors import FatalError, MediaError
from cvr_llm.media.image.tiles import extract_tiles
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.clip import VERSION
from cvr_llm.models.clip.checkpoint import ClipCheckpoint
from cvr_llm.parallel import map_ordered
from cvr_llm.storage import cache, embedding_store

_TEXT_BATCH_SIZE = 32
_MAX_TEXT_CHARACTERS = 4000  # Far beyond any context length. It bounds the tokenizer's work.
_MAX_ASPECT_RATIO = 64
# JPEGs are decoded at this multiple of the model's input size. Less loses accuracy on fine detail.
_OVERSAMPLING = 2


class Clip:
    """A CLIP or SigLIP encoder.

    Args:
        name: A Hugging Face model ID or a local directory.
        exact: Compute in float32, without quantization, token merging or reduced-size decoding.
    """

    def __init__(self, name: str, exact: bool) -> None:
        self._checkpoint, self._exact = ClipCheckpoint(name, exact), exact
        self.fingerprint, self.signature = self._checkpoint.fingerprint, self._checkpoint.signature
        self._model_key = cache.make_key(VERSION, self.fingerprint, self._checkpoint.precision)[:16]

    @cached_property
    def logit_scale(self) -> float:
        """The learned factor from cosine similarities to logits."""
        key = cache.make_key(self._model_key, "scale")
        return cache.get_or_compute(key, lambda: self._checkpoint.get_towers().get_logit_scale())

    def embed_texts(
        self,
        texts: Sequence[str],
        progress: Callable[[int, int], None] = lambda *_: None,
        *,
        draft: bool = False,
    ) -> FloatArray:
        """Return the embeddings [texts, dim]. Logs a warning if a text is truncated.

        Args:
            texts: At least one text.
            progress: Called after each batch with the finished and total counts of distinct texts.
            draft: Allow approximate embeddings, in under half the time, if the model has them.
        """
        embed_drafts = self._checkpoint.embed_draft_texts if draft else None
        namespace = "draft" if embed_drafts else "text"
        keys = {text: cache.make_key(self._model_key, namespace, text) for text in texts}
        serialized = cache.get_many(list(keys.values()))

        def embed_batch(batch: Sequence[str]) -> int:
            embed = embed_drafts or self._checkpoint.get_towers().embed_texts
            embeddings, truncated_count = embed([text[:_MAX_TEXT_CHARACTERS] for text in batch])
            pairs = zip(batch, _normalize_finite_embeddings(embeddings), strict=True)
            entries = {keys[text]: embedding.tobytes() for text, embedding in pairs}
            cache.set_many(entries)
            serialized.update(entries)
            progress(len(serialized), len(keys))
            return truncated_count

        missing = sorted((text for text, key in keys.items() if key not in serialized), key=len)
        if sum(_map_batches(embed_batch, missing, _TEXT_BATCH_SIZE)):
            message = "Some texts exceed the encoder's context length and were truncated."
            logging.getLogger(__name__).warning(message)
        return np.stack([np.frombuffer(serialized[keys[text]], np.float32) for text in texts])

    def embed_images_with_tiles(self, views: Sequence[LazyImage]) -> list[FloatArray | MediaError]:
        """Return each view's embeddings [1 + tiles, dim], or the error from decoding it.

        A view is one `LazyImage`: an image, a crop, or the frames of a video or a 3D shape.
        Row 0 is the mean over the view's frames. An elongated image has a further row per tile.
        """
        results: dict[str, FloatArray | MediaError] = {}
        results.update(
            embedding_store.load_embeddings(self._model_key, [view.key for view in views])
        )
        missing = {view.key: view for view in views if view.key not in results}
        if missing:
            towers = self._checkpoint.get_towers()
            # On a CPU each core takes a batch. A GPU runs one while all cores decode the next.
            if towers.is_on_gpu:
                batches = batched(missing.values(), towers.batch_size, strict=False)
                outputs = map_ordered(self._embed_batch, batches, concurrency=2)
            else:
                outputs = _map_batches(self._embed_batch, [*missing.values()], towers.batch_size)
            for batch_results in outputs:
                results.update(batch_results)
        return [results[view.key] for view in views]

    def embed_images(self, images: Sequence[LazyImage]) -> FloatArray:
        """Return the embeddings [images, dim], without tiles. Raises the first MediaError."""
        embeddings = []
        for result in self.embed_images_with_tiles(images):
            if isinstance(result, MediaError):
                raise result
            embeddings.append(result[0])
        return np.stack(embeddings)

    def find_stored_keys(self, keys: Sequence[str]) -> set[str]:
        """Return those view keys whose embeddings are stored."""
        return embedding_store.find_stored_keys(self._model_key, keys)

    def save_embeddings(self, embeddings: Mapping[str, FloatArray]) -> None:
        """Store embeddings [rows, dim] by view key."""
        embedding_store.save_embeddings(self._model_key, embeddings)

    def _embed_batch(self, views: Sequence[LazyImage]) -> dict[str, FloatArray | MediaError]:
        errors, frame_counts, inputs, embeddings = {}, {}, {}, {}

        def preprocess(view: LazyImage) -> None:
            try:
                frame_counts[view.key], inputs[view.key] = self._preprocess(view)
            except MediaError as error:
                errors[view.key] = MediaError(str(error))  # Its traceback would keep pixels alive.

        if self._checkpoint.get_towers().is_on_gpu:
            map_ordered(preprocess, views, config.get_cpu_count())
        else:
            for view in views:
                preprocess(view)
        if inputs:
            inputs = {view.key: inputs[view.key] for view in views if view.key in inputs}
            batch = [image for images in inputs.values() for image in images]
            rows = _normalize_finite_embeddings(self._checkpoint.get_towers().embed_images(batch))
            for key, images in inputs.items():
                frame_rows, tile_rows, rows = np.split(rows, [frame_counts[key], len(images)])
                embeddings[key] = np.vstack([l2_normalize(frame_rows.mean(axis=0)), tile_rows])
            self.save_embeddings(embeddings)
        return {**errors, **embeddings}

    def _preprocess(self, view: LazyImage) -> tuple[int, list[NDArray[Any]]]:
        """Return the view's frame count, and its preprocessed frames followed by its tiles."""
        towers = self._checkpoint.get_towers()
        decode_size = _OVERSAMPLING * towers.image_size
        frames = view.load_frames(None if self._exact else decode_size)
        # For a small image that is not cropped, tiles cost four times the compute for little gain.
        needs_tiles = towers.center_crops or max(frames[0].size) > decode_size
        images = list(frames)
        if view.allow_tiling and len(frames) == 1 and needs_tiles:
            images += extract_tiles(frames[0], towers.image_size)
        return len(frames), [towers.preprocess(_limit_aspect_ratio(image)) for image in images]


def _normalize_finite_embeddings(embeddings: FloatArray) -> FloatArray:
    if not np.isfinite(embeddings).all():
        raise FatalError("The encoder's output contains NaN: try --exact, or download it again.")
    return l2_normalize(embeddings)


def _map_batches[T, R](
    function: Callable[[Sequence[T]], R], items: Sequence[T], max_batch_size: int
) -> list[R]:
    """Call `function` on batches in parallel. They are small enough to give each core one."""
    size = max(1, min(max_batch_size, math.ceil(len(items) / config.get_cpu_count())))
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    return map_ordered(function, batches, concurrency=min(config.get_cpu_count(), 8))


def _limit_aspect_ratio(image: Image.Image) -> Image.Image:
    """Center-crop `image` to `_MAX_ASPECT_RATIO`. Otherwise resizing it could take gigabytes."""
    width, height = (min(length, min(image.size) * _MAX_ASPECT_RATIO) for length in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height)) if left or top else image
