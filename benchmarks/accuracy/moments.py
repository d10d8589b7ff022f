"""Measure the labels and boundaries of `classify --moments`, on videos joined from clips.

A second is correct if it gets the label that its clip gets when classified alone.
"""

import tempfile
from bisect import bisect
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks import videos
from benchmarks.arguments import create_parser
from benchmarks.reporting import print_row
from benchmarks.videos import FIXED_KEYFRAME_INTERVAL, VideoWriter
from cvr_llm.graphs.recognition import graph

WRITERS = {
    "Keyframes on the cuts": VideoWriter(),
    "A keyframe every second": VideoWriter(FIXED_KEYFRAME_INTERVAL + "30"),
    "Every 2 s, no B-frames, constant bit rate": VideoWriter(
        FIXED_KEYFRAME_INTERVAL + "60:bframes=0:bitrate=300:vbv-maxrate=300:vbv-bufsize=150"
    ),
    "Every 10 s, rotated, starting at 100 s": VideoWriter(
        FIXED_KEYFRAME_INTERVAL + "300", rotated=True, start_time=100
    ),
    "One keyframe": VideoWriter(FIXED_KEYFRAME_INTERVAL + "infinite"),
    "Variable frame rate": VideoWriter(FIXED_KEYFRAME_INTERVAL + "60", variable_frame_rate=True),
    "Dissolves": VideoWriter(FIXED_KEYFRAME_INTERVAL + "150", transition=videos.dissolve),
    "Pans": VideoWriter(FIXED_KEYFRAME_INTERVAL + "150", transition=videos.pan),
}


def classify_videos(paths, labels, **settings):
    return graph.invoke({"paths": paths, "labels": labels}, context=settings)["predictions"]


def format_clustered_accuracy(outcomes_by_clip):
    """Format the accuracy with a 95% bootstrap interval over clips, which all videos share."""
    correct = np.array([sum(outcomes) for outcomes in outcomes_by_clip])
    totals = np.array([len(outcomes) for outcomes in outcomes_by_clip])
    samples = np.random.default_rng(0).integers(len(totals), size=(2000, len(totals)))
    accuracies = 100 * correct[samples].sum(axis=1) / totals[samples].sum(axis=1)
    low, high = np.percentile(accuracies, [2.5, 97.5])
    return f"{100 * correct.sum() / totals.sum():.1f} ({low:.1f} to {high:.1f}) of {totals.sum()}"


def format_boundary_errors(expected_times, rows):
    """Return cells for the boundaries within 1 s, the median and max error, and extra ones."""
    distances = np.abs(np.subtract.outer(expected_times, [row["start"] for row in rows[1:]]))
    errors = distances.min(axis=1)
    return (
        f"{(errors <= 1).sum()} of {len(errors)}",
        f"{np.median(errors):.2f}, {errors.max():.2f}",
        (distances.min(axis=0) > 1).sum(),
    )


def report_accuracy(clips, labels, video_directory):
    clip_rows = classify_videos(clips, labels, alone=True)
    expected = {Path(row["path"]): row["label"] for row in clip_rows}
    outcomes_by_clip = defaultdict(list)
    for seed, (title, writer) in enumerate(WRITERS.items()):
        path = video_directory / f"{seed}.mp4"
        order, end_times = videos.write_shuffled_video(clips, writer, seed, path)
        rows, outcomes = classify_videos([path], labels, moments=True), []
        for time in np.arange(0.5, end_times[-1]):
            clip = order[bisect(end_times, time)]
            outcomes.append(videos.get_label_at(rows, time) == expected[clip])
            outcomes_by_clip[clip].append(outcomes[-1])
        boundaries = [
            time
            for time, (before, after) in zip(end_times, pairwise(order), strict=False)
            if expected[before] != expected[after]
        ]
        accuracy = f"{100 * np.mean(outcomes):.1f} of {len(outcomes)}"
        print_row(title, len(labels), accuracy, *format_boundary_errors(boundaries, rows))
    print_row("All", len(labels), format_clustered_accuracy(outcomes_by_clip.values()))

    # Re-encoding alone flips near ties, which bounds the accuracy of any frame sampling.
    copies = [video_directory / f"clip-{index}.mp4" for index in range(len(clips))]
    for clip, copy in zip(clips, copies, strict=True):
        videos.write_shuffled_video([clip], VideoWriter(), 0, copy)
    copy_outcomes = [
        [row["label"] == expected[clip]] * len(outcomes_by_clip[clip])
        for clip, row in zip(clips, classify_videos(copies, labels, alone=True), strict=True)
    ]
    print_row("Each clip re-encoded", len(labels), format_clustered_accuracy(copy_outcomes))


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--split", choices=["tuning", "reporting"], default="reporting")
    parser.add_argument("--videos", type=Path, help="keep the videos in this directory for reuse")
    args = parser.parse_args()
    clip_labels = sorted(set(map(videos.get_clip_label, videos.list_clips(args.data))))
    ucf101_labels = (args.data / "ucf101/ucfTrainTestlist/classInd.txt").read_text().split()[1::2]
    print_row("Video", "Labels", "Correct seconds", "Within 1 s", "Median, max error", "Extra")
    with tempfile.TemporaryDirectory() as temp_directory:
        video_directory = Path(args.videos or temp_directory, args.split).absolute()
        video_directory.mkdir(parents=True, exist_ok=True)
        for labels in (clip_labels, ucf101_labels):
            report_accuracy(videos.list_clips(args.data, args.split), labels, video_directory)


if __name__ == "__main__":
    main()
