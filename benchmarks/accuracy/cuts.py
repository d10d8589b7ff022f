"""Count detected and spurious cuts in videos joined from UCF101 and HMDB-51 clips."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks import videos
from benchmarks.arguments import create_parser
from benchmarks.reporting import print_row
from cvr_llm.indexing import shots
from cvr_llm.media.video.thumbnail_sampler import ThumbnailSampler

TOLERANCE_SECONDS = 0.5


@dataclass
class InsetVideoWriter(videos.VideoWriter):
    """Shows the clips in a tenth of the frame, over white or over a clip that plays to and fro."""

    background_clip: Path | None = None

    def iter_frames(self, clip_paths, end_times) -> Iterator[av.VideoFrame]:
        backgrounds = [Image.new("RGB", self.size, "white")]
        if self.background_clip:
            with av.open(str(self.background_clip)) as clip:
                backgrounds = [frame.to_image().resize(self.size) for frame in clip.decode(video=0)]
        frames = super().iter_frames(clip_paths, end_times)
        for frame, background in zip(frames, cycle(backgrounds + backgrounds[::-1])):
            canvas = background.copy()
            canvas.paste(frame.reformat(100, 75).to_image(), (200, 80))
            yield av.VideoFrame.from_image(canvas)


def count_cuts(path: Path, expected_times: list[float]) -> tuple[int, int, int]:
    """Return the counts of detected `expected_times`, of other cuts, and of frames to encode."""
    segments = [segment for segment, _ in shots.segment_video(ThumbnailSampler(path))]
    cut_times = [segment.start for segment in segments[1:] if segment.starts_shot]
    matches = np.abs(np.subtract.outer(expected_times, cut_times)) < TOLERANCE_SECONDS
    return matches.any(axis=1).sum(), (~matches.any(axis=0)).sum(), len(segments)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--split", choices=["tuning", "reporting"], default="reporting")
    arguments = parser.parse_args()
    clips = videos.list_clips(arguments.data, arguments.split)
    # Each layout is written with a short and a long keyframe interval.
    parameters = [f"{videos.FIXED_KEYFRAME_INTERVAL}{interval}" for interval in (60, 300)]
    writers_by_layout = {
        "Full frame": map(videos.VideoWriter, parameters),
        "Inset over white": map(InsetVideoWriter, parameters),
        "Inset over video": [
            InsetVideoWriter(x264_params, background_clip=clip)
            for clip, x264_params in zip(clips[::3], cycle(parameters))
        ],
    }
    print_row("Layout", "Joins", "Joins detected", "Other cuts", "Frames encoded")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "video.mp4")
        for layout, writers in writers_by_layout.items():
            counts = []
            for writer in writers:
                *join_times, _ = writer.write(clips, path)
                counts.append([len(join_times), *count_cuts(path, join_times)])
            print_row(layout, *np.sum(counts, axis=0).tolist())


if __name__ == "__main__":
    main()
