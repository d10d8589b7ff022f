"""Time `classify --moments` against decoding every frame and giving open_clip one per second.

The video is 720p, with a keyframe every 250 frames. Accuracy is against the clips' classes.
"""

import json
import tempfile
from bisect import bisect
from pathlib import Path

import numpy as np

from benchmarks import videos
from benchmarks.arguments import create_parser
from benchmarks.inputs import read_jsonl
from benchmarks.performance import timing
from cvr_llm import config
from cvr_llm.models import hub


def compare_moments(clips, duration, video_directory, temp_directory):
    source_path, video_path = video_directory / "720p.mp4", temp_directory / "video.mp4"
    writer = videos.VideoWriter(videos.FIXED_KEYFRAME_INTERVAL + "250", size=(1280, 720))
    order, end_times = videos.write_shuffled_video(clips, writer, 0, source_path)
    videos.loop_video(source_path, end_times[-1], video_path, duration)
    times = np.arange(0.5, duration)
    expected = [
        videos.get_clip_label(order[bisect(end_times, time % end_times[-1])]) for time in times
    ]
    labels_path, output_path = temp_directory / "labels.json", temp_directory / "rows.jsonl"
    labels_path.write_text(json.dumps(sorted(set(map(videos.get_clip_label, clips)))))

    model_directory = hub.fetch_model(config.get_default_model("clip"))
    timing.set_empty_home(temp_directory / "home", config.get_converted_models_directory())
    command = [*timing.get_cvr_command(), "classify", "--moments"]
    timing.measure_command(*command, clips[0], "--labels", "a,b")  # Converts the encoder.
    timing.clear_cached_results()

    cvr = timing.measure_command(
        *command, video_path, "--labels-file", labels_path, "--out", output_path
    )
    rows = read_jsonl(output_path)
    predicted = [videos.get_label_at(rows, time) for time in times]
    cvr.accuracy = timing.format_agreement(predicted, expected)
    relabelled = timing.measure_command(*command, video_path, "--labels", "indoors,outdoors")

    baseline_command = timing.get_baseline_command("moments")
    baseline = timing.measure_command(
        *baseline_command, model_directory, video_path, labels_path, output_path
    )
    baseline.accuracy = timing.format_agreement(json.loads(output_path.read_text()), expected)
    timing.print_comparison_header()
    timing.print_comparison(f"Moments in {duration} s of 720p", baseline, cvr)
    print(f"The same video with new labels: {relabelled.seconds:.1f} s")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--duration", type=int, default=600, help="of the video, in seconds")
    parser.add_argument("--videos", type=Path, help="keep the source video here for reuse")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        video_directory = Path(args.videos or temp_directory).absolute()
        video_directory.mkdir(parents=True, exist_ok=True)
        clips = videos.list_clips(args.data)
        compare_moments(clips, args.duration, video_directory, Path(temp_directory))


if __name__ == "__main__":
    main()
