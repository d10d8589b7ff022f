"""The index of video timelines: each video's segments, and the embedding of a frame from each."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from pathlib import Path

from PIL import Image

from cvr_llm import config, media
from cvr_llm.arrays import FloatArray
from cvr_llm.errors import MediaError
from cvr_llm.indexing.file_index import FileIndex
from cvr_llm.indexing.indexer import HashedFile, Indexer, ProgressCallback
from cvr_llm.indexing.shots import Segment, segment_video
from cvr_llm.media.files import get_suffix
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.media.video.packet_decoder import read_frames_at
from cvr_llm.media.video.reader import VIDEO_SUFFIXES
from cvr_llm.media.video.thumbnail_sampler import ThumbnailSampler
from cvr_llm.models.clip.encoder import Clip
from cvr_llm.parallel import map_unordered
from cvr_llm.progress import TaskProgressCallback
from cvr_llm.storage import file_hashes
from cvr_llm.storage.key_value import timelines
from cvr_llm.storage.versions import get_version_key

type _TimelineData = tuple[list[Segment], FloatArray]  # segments and embeddings [segments, dim]

_FRAME_BATCH_SIZE = 4
_MAX_ENCODER_THREADS = 4
_VIDEO_CONCURRENCY = 2  # Each video buffers seconds of frames, and a long one uses all CPUs.


def has_timeline(path: str) -> bool:
    """Return whether `path` is a video file, as opposed to a directory of frames or other media."""
    return get_suffix(path) in VIDEO_SUFFIXES and not Path(path).is_dir()


@dataclass(frozen=True)
class Timeline:
    """One video's segments and frame embeddings, computed on first use and then stored.

    The methods raise MediaError if the video is unreadable or no longer has `content_hash`.
    """

    clip: Clip
    path: str
    content_hash: str

    def get_segments(self, progress: ProgressCallback = lambda *_: None) -> list[Segment]:
        """Return consecutive segments that cover the video.

        A new video is segmented and embedded in one decoding pass, with `progress` in seconds.
        """
        stored = timelines.get_many(get_version_key("timelines"), [self.content_hash])
        if stored:
            return [Segment(*fields) for fields in json.loads(stored[self.content_hash])]
        sampler = ThumbnailSampler(Path(self.path))
        segments = []

        def iter_frames() -> Iterator[LazyImage]:
            for segment, thumbnail in segment_video(sampler):
                segments.append(segment)
                progress(int(segment.end), int(max(segment.end, sampler.duration)))
                yield self._get_lazy_frame(segment.frame_time, thumbnail.load_image)

        self._embed_frames(iter_frames())
        segments[-1] = segments[-1]._replace(end=sampler.duration)
        # Frames whose embeddings were already stored have skipped this check.
        file_hashes.check_unchanged(self.path, self.content_hash)
        self._save_segments(segments)
        return segments

    def embed_segments(
        self, segments: Sequence[Segment], progress: ProgressCallback = lambda *_: None
    ) -> FloatArray:
        """Return the embedding of each segment's frame [segments, dim].

        Only frames without a stored embedding are decoded, and `progress` counts those.
        """
        times = [segment.frame_time for segment in segments]
        frames = {
            time: self._get_lazy_frame(time, partial(self._decode_frame, time)) for time in times
        }
        stored_keys = self.clip.find_stored_keys([frame.key for frame in frames.values()])
        missing_times = [time for time, frame in frames.items() if frame.key not in stored_keys]

        def iter_missing_frames() -> Iterator[LazyImage]:
            decoded = read_frames_at(Path(self.path), missing_times)
            for decoded_count, (time, image) in enumerate(decoded, 1):
                progress(decoded_count, len(missing_times))
                yield self._get_lazy_frame(time, image.copy)

        if missing_times:
            self._embed_frames(iter_missing_frames())
        return self.clip.embed_images([frames[time] for time in times])

    def save_timeline(self, segments: Sequence[Segment], embeddings: FloatArray) -> None:
        """Store segments and their embeddings [segments, dim] that a Ray worker computed."""
        keys = [self._get_frame_key(segment.frame_time) for segment in segments]
        self.clip.save_embeddings(dict(zip(keys, embeddings[:, None], strict=True)))
        self._save_segments(segments)

    def _save_segments(self, segments: Sequence[Segment]) -> None:
        timelines.save_value(get_version_key("timelines"), self.content_hash, json.dumps(segments))

    def _embed_frames(self, frames: Iterator[LazyImage]) -> None:
        """Embed and store `frames` on worker threads, while this thread decodes the next ones."""
        batches = batched(frames, _FRAME_BATCH_SIZE, strict=False)
        thread_count = min(config.get_cpu_count(), _MAX_ENCODER_THREADS)
        for _ in map_unordered(self.clip.embed_images, batches, thread_count):
            pass

    def _get_lazy_frame(self, time: float, load_image: Callable[[], Image.Image]) -> LazyImage:
        def load_frames(_min_side: int | None) -> list[Image.Image]:
            file_hashes.check_unchanged(self.path, self.content_hash)
            return [load_image()]

        return LazyImage(self._get_frame_key(time), load_frames, allow_tiling=False)

    def _get_frame_key(self, time: float) -> str:
        return f"{self.content_hash} v{media.VERSION} at {time:.3f}"

    def _decode_frame(self, time: float) -> Image.Image:
        ((_, image),) = read_frames_at(Path(self.path), [time])
        return image


def add_files_with_timelines(
    index: FileIndex,
    paths: Sequence[str],
    ray_address: str | None,
    progress: TaskProgressCallback,
) -> list[str | MediaError]:
    """Like `FileIndex.add_files`, but give each video a timeline instead of one embedding."""
    videos = [path for path in paths if has_timeline(path)]
    other_files = [path for path in paths if not has_timeline(path)]
    outcomes = _add_videos(index, videos, ray_address, partial(progress, "Segmenting videos, %"))
    outcomes += index.add_files(
        other_files, ray_address=ray_address, progress=partial(progress, "Embedding")
    )
    outcome_by_path = dict(zip(videos + other_files, outcomes, strict=True))
    return [outcome_by_path[path] for path in paths]


@dataclass
class _PercentProgress:
    """Combines the count of finished videos with the completed fraction of those in progress."""

    report: ProgressCallback
    video_count: int
    finished_count: int = 0
    fractions: dict[str, float] = field(default_factory=dict)  # by path

    def set_finished_count(self, finished_count: int, _total: int) -> None:
        self.finished_count = finished_count
        self._report_percent()

    def set_position(self, path: str, seconds: int, duration: int) -> None:
        self.fractions[path] = seconds / max(duration, 1)
        self._report_percent()

    def _report_percent(self) -> None:
        completed = self.finished_count + sum(self.fractions.copy().values())
        self.report(int(100 * completed / self.video_count), 100)


def _add_videos(
    index: FileIndex, paths: Sequence[str], ray_address: str | None, progress: ProgressCallback
) -> list[str | MediaError]:
    def are_stored(files: Sequence[HashedFile]) -> list[bool]:
        hashes = [content_hash for _, content_hash in files]
        stored_hashes = timelines.find_stored_keys(get_version_key("timelines"), hashes)
        return [content_hash in stored_hashes for content_hash in hashes]

    def save_result(file: HashedFile, data: _TimelineData) -> None:
        Timeline(index.clip, *file).save_timeline(*data)

    percent = _PercentProgress(progress, len(paths))
    # A Ray worker cannot report to this process, so it gets a tracker that reports nothing.
    worker_percent = _PercentProgress(lambda *_: None, len(paths)) if ray_address else percent
    indexer = Indexer[_TimelineData](
        are_stored=are_stored,
        compute=lambda files: [_compute_timeline(index, file, worker_percent) for file in files],
        save=save_result if ray_address else None,
        concurrency=_VIDEO_CONCURRENCY,
        ray_address=ray_address,
        progress=percent.set_finished_count,
    )
    return indexer.add_files(paths)


def _compute_timeline(
    index: FileIndex, file: HashedFile, percent: _PercentProgress
) -> _TimelineData | MediaError:
    timeline = Timeline(index.clip, *file)
    try:
        segments = timeline.get_segments(partial(percent.set_position, timeline.path))
        return segments, timeline.embed_segments(segments)
    except MediaError as error:
        return MediaError(str(error))  # The traceback would keep the frames alive.
    finally:
        percent.fractions.pop(timeline.path, None)
