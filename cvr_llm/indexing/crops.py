"""The index of multi-crop embeddings and object detector logits, for multi-label classification."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cvr_llm.arrays import FloatArray
from cvr_llm.errors import MediaError
from cvr_llm.indexing.file_index import FileIndex
from cvr_llm.indexing.indexer import HashedFile, Indexer, ProgressCallback, retry_duplicates
from cvr_llm.media.files import get_media_type
from cvr_llm.media.image.crops import CROP_COUNT, extract_crops
from cvr_llm.media.lazy_image import MAX_IMAGE_SIDE, LazyImage
from cvr_llm.models import detector
from cvr_llm.parallel import map_ordered
from cvr_llm.storage import cache

# The decoded pixels of a whole batch are in memory together.
_BATCH_SIZE = max(4, detector.MAX_CONCURRENCY)


class CropFeatures(NamedTuple):
    """A file's features.

    Attributes:
        embeddings: [1 + tiles + CROP_COUNT, dim]: the whole file, any tiles, and then the crops.
        presence_logits: The detector's logit for each COCO class. Empty if it was not used.
    """

    embeddings: FloatArray
    presence_logits: dict[str, float]


@dataclass(frozen=True)
class CropIndexer:
    """Computes and stores the `CropFeatures` of files that are already in `index`."""

    index: FileIndex
    use_detector: bool

    def add_files(
        self,
        files: Sequence[HashedFile],
        *,
        ray_address: str | None = None,
        progress: ProgressCallback = lambda *_: None,
    ) -> None:
        """Compute the missing features. `get_features` reports the error of a file that fails."""
        indexer = Indexer[CropFeatures](
            are_stored=self._are_stored,
            compute=self._compute_batch,
            save=self._save_features if ray_address else None,
            batch_size=_BATCH_SIZE,
            ray_address=ray_address,
            progress=progress,
        )
        indexer.add_files([path for path, _ in files], [content_hash for _, content_hash in files])

    def get_features(self, files: Sequence[HashedFile]) -> list[CropFeatures | MediaError]:
        """Return each file's features or error."""
        self.add_files(files)  # Decodes in small batches. The next line then only reads the stores.
        return retry_duplicates(self._compute_batch, files)

    def _are_stored(self, files: Sequence[HashedFile]) -> list[bool]:
        crop_keys, presence_keys = [], []  # a list for each file
        for path, content_hash in files:
            image = self.index.get_lazy_image(path, content_hash)
            crop_keys.append(_get_crop_keys(image))
            presence_keys.append([_get_presence_key(image)] if self._needs_detector(path) else [])
        stored_keys = self.index.clip.find_stored_keys(list(chain(*crop_keys)))
        stored_keys.update(cache.get_many(list(chain(*presence_keys))))
        pairs = zip(crop_keys, presence_keys, strict=True)
        return [stored_keys.issuperset(crops + presence) for crops, presence in pairs]

    def _compute_batch(self, files: Sequence[HashedFile]) -> list[CropFeatures | MediaError]:
        images = [_memoize_frames(self.index.get_lazy_image(*file)) for file in files]
        crops = [crop for image in images for crop in _get_lazy_crops(image)]
        crop_results = batched(
            self.index.clip.embed_images_with_tiles(crops), CROP_COUNT, strict=True
        )
        file_results = self.index.embed_files(files)
        results = ([whole, *crops] for whole, crops in zip(file_results, crop_results, strict=True))
        inputs = zip(files, images, results, strict=True)
        return map_ordered(lambda row: self._build_features(*row), inputs, detector.MAX_CONCURRENCY)

    def _build_features(
        self, file: HashedFile, image: LazyImage, results: Sequence[FloatArray | MediaError]
    ) -> CropFeatures | MediaError:
        """Stack the encoder's `results` for one file, and add the detector's logits."""
        path, content_hash = file
        embeddings = []
        for result in results:
            if isinstance(result, MediaError):
                return result
            embeddings.append(result)
        try:
            logits = _detect_presence(image, content_hash) if self._needs_detector(path) else {}
        except MediaError as error:
            return MediaError(str(error))  # The traceback would keep the pixels alive.
        return CropFeatures(np.vstack(embeddings), logits)

    def _save_features(self, file: HashedFile, features: CropFeatures) -> None:
        path, content_hash = file
        image = self.index.get_lazy_image(path, content_hash)
        embeddings = features.embeddings[-CROP_COUNT:, None]  # [CROP_COUNT, 1, dim]
        self.index.clip.save_embeddings(dict(zip(_get_crop_keys(image), embeddings, strict=True)))
        if features.presence_logits:
            serialized = json.dumps(features.presence_logits).encode()
            with cache.derived_from([content_hash]):
                cache.set_many({_get_presence_key(image): serialized})

    def _needs_detector(self, path: str) -> bool:
        """The detector was trained on photographs, and finds nothing in renders of 3D shapes."""
        return self.use_detector and get_media_type(Path(path)) != "shape"


def _memoize_frames(image: LazyImage) -> LazyImage:
    """Return `image` with a loader that decodes once, and ignores its `min_side` argument."""
    load_frames = functools.cache(lambda: image.load_frames(MAX_IMAGE_SIDE // 2))
    return replace(image, load_frames=lambda _: load_frames())


def _get_crop_keys(image: LazyImage) -> list[str]:
    return [f"{image.key} part {index}" for index in range(CROP_COUNT)]


def _get_lazy_crops(image: LazyImage) -> list[LazyImage]:
    load_crops = functools.cache(lambda: extract_crops(image.load_frames(None)))

    def get_lazy_crop(index: int, key: str) -> LazyImage:
        return LazyImage(key, lambda _: [load_crops()[index]], allow_tiling=False)

    return [get_lazy_crop(index, key) for index, key in enumerate(_get_crop_keys(image))]


def _get_presence_key(image: LazyImage) -> str:
    return cache.make_key("presence", detector.get_fingerprint(), image.key)


def _detect_presence(image: LazyImage, content_hash: str) -> dict[str, float]:
    """Return each COCO class's logit. For several frames, it is the maximum over a sample."""

    def compute_max_logits() -> dict[str, float]:
        frames = [image] if len(image.load_frames(None)) == 1 else _get_lazy_crops(image)
        frame_logits = [detector.detect_objects(frame)["presence"] for frame in frames]
        return {name: max(logits[name] for logits in frame_logits) for name in frame_logits[0]}

    return cache.get_or_compute(_get_presence_key(image), compute_max_logits, [content_hash])
