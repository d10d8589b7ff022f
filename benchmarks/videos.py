"""Concatenate clips of UCF101 and HMDB-51 into videos whose cuts and labels are known."""

import json
import random
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from itertools import takewhile

import av
import numpy as np

from cvr_llm.classification.labels import humanize_label

FRAME_RATE = 30
TUNING_CLASSES = {"BenchPress", "Basketball", "HeadMassage", "climb", "punch", "swing_baseball"}
FIXED_KEYFRAME_INTERVAL = "scenecut=0:keyint="  # x264 parameters; append the interval in frames


def list_clips(data_directory, split=None):
    """Return the clips of `split`, or all. "tuning" and "reporting" share no class."""
    paths = sorted(data_directory.glob("ucf101/**/*.avi"))
    paths += sorted(data_directory.glob("hmdb51/**/*.avi"))
    if split is None:
        return paths
    return [path for path in paths if (path.parent.name in TUNING_CLASSES) == (split == "tuning")]


def get_clip_label(path):
    return humanize_label(path.parent.name)


def get_label_at(rows, time):
    """Return the label at `time` seconds, from the rows of `classify --moments`."""
    return rows[bisect([row["start"] for row in rows], time) - 1]["label"]


def dissolve(outgoing, incoming, progress):
    return ((1 - progress) * outgoing + progress * incoming).astype(np.uint8)


def pan(outgoing, incoming, progress):
    offset = round(progress * outgoing.shape[1])
    return np.hstack([outgoing[:, offset:], incoming[:, :offset]])


@dataclass
class VideoWriter:
    """Encodes a sequence of clips as one H.264 video."""

    x264_params: str = ""
    size: tuple[int, int] = (320, 240)
    transition: Callable | None = None  # blends two clips for one second; None is a hard cut
    variable_frame_rate: bool = False  # drops 20% and 90% of the frames alternately
    start_time: int = 0  # the first frame's timestamp, in seconds
    rotated: bool = False  # stores frames turned by 90 degrees, with a display rotation

    def write(self, clip_paths, output_path):
        """Write the video, and return each clip's end time in seconds."""
        end_times, rng = [], random.Random(0)
        width, height = self.size[::-1] if self.rotated else self.size
        with av.open(str(output_path), "w") as output:
            options = {"preset": "veryfast", "x264-params": self.x264_params}
            stream = output.add_stream("h264", FRAME_RATE, options, width=width, height=height)
            if self.rotated:
                stream.set_display_rotation(-90)
            for index, frame in enumerate(self.iter_frames(clip_paths, end_times)):
                drop_probability = 0.9 if index % 90 > 45 else 0.2
                if self.variable_frame_rate and index and rng.random() < drop_probability:
                    continue
                if self.rotated:
                    frame = av.VideoFrame.from_ndarray(np.rot90(_to_rgb(frame)).copy())
                frame = frame.reformat(width, height, "yuv420p")
                frame.pts = FRAME_RATE * self.start_time + index
                frame.time_base = Fraction(1, FRAME_RATE)
                frame.pict_type = 0  # Otherwise x264 keeps the source clip's keyframes.
                output.mux(stream.encode(frame))
            output.mux(stream.encode())
        return end_times

    def iter_frames(self, clip_paths, end_times):
        """Yield the frames of all clips, and append each clip's end time to `end_times`."""
        frame_count, overlap = 0, []
        for path in clip_paths:
            with av.open(str(path)) as clip:
                frames = [frame.reformat(320, 240) for frame in clip.decode(video=0)]
            for index, outgoing in enumerate(overlap):
                progress = (index + 0.5) / FRAME_RATE
                blended = self.transition(_to_rgb(outgoing), _to_rgb(frames[index]), progress)
                frames[index] = av.VideoFrame.from_ndarray(blended)
            has_transition = self.transition and path != clip_paths[-1]
            overlap_start = len(frames) - (FRAME_RATE if has_transition else 0)
            frame_count += overlap_start
            overlap = frames[overlap_start:]
            end_times.append((frame_count + len(overlap) / 2) / FRAME_RATE)
            yield from frames[:overlap_start]


def write_shuffled_video(clip_paths, writer, seed, output_path):
    """Write the clips in a seeded order, unless an earlier run has written `output_path`.

    Returns:
        The clips in that order, and each one's end time in seconds.
    """
    shuffled = random.Random(seed).sample(clip_paths, len(clip_paths))
    end_times_path = output_path.with_suffix(".json")
    if not end_times_path.exists():
        end_times_path.write_text(json.dumps(writer.write(shuffled, output_path)))
    return shuffled, json.loads(end_times_path.read_text())


def loop_video(source_path, source_duration, output_path, duration):
    """Repeat a video to `duration` seconds by copying its packets, with no re-encoding."""
    with av.open(str(output_path), "w") as output, av.open(str(source_path)) as source:
        stream = output.add_stream_from_template(source.streams.video[0])
        for start_time in np.arange(0, duration, source_duration).tolist():
            source.seek(0)
            for packet in takewhile(lambda packet: packet.size, source.demux(video=0)):
                offset = round(start_time / float(packet.time_base))
                packet.pts += offset
                packet.dts += offset
                if packet.dts * packet.time_base < duration:
                    packet.stream = stream
                    output.mux(packet)


def _to_rgb(frame):
    return frame.to_ndarray(format="rgb24")
