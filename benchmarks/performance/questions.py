"""Time `cvr ask` against a transformers pipeline and a llama.cpp server, with the same viewer.

Three in four of the sampled questions have options. By default both baselines split an image into
a dozen tiles or more, so they get only --tiled of the questions. Their time per question excludes
model loading, and cvr's includes it.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from string import ascii_uppercase

from openai import OpenAI

from benchmarks.accuracy import question_sets
from benchmarks.arguments import create_parser
from benchmarks.performance import timing
from benchmarks.performance.timing import Measurement
from cvr_llm import config
from cvr_llm.cli.input_paths import resolve_sample
from cvr_llm.parallel import map_ordered
from cvr_llm.storage.image_references import create_reference, get_lazy_image

VIEWER = config.DEFAULT_MODELS["viewer"].removeprefix("hf:")
FIRST_QUESTION = "What colour is the motorcycle?"
FOLLOW_UPS = ["Where is it parked?", "Does it have a mirror?", "And what is the floor made of?"]
MAX_TOKENS = 96  # the limit of cvr's viewer
SERVER_SLOT_COUNT = 4  # llama.cpp's default
PIPELINE_COMMAND = [*timing.get_baseline_command("pipeline"), VIEWER, MAX_TOKENS]
CONVERT_MODELS_SCRIPT = """
import cvr_llm
from cvr_llm.models.text_encoder import get_text_encoder
from cvr_llm.tools.locate import locate
from cvr_llm.cli.input_paths import resolve_sample
path = resolve_sample("sample:cat")
for method in ("viewer", "no-image", "clip"):
    cvr_llm.answer_question(path, "Which animal is this?", ["cat", "dog"], method=method)
locate.invoke({"image": path, "thing": "cat"})
get_text_encoder()
"""


def measure_dialogue(command, input_lines):
    """Send each line to a process that replies with a line of JSON.

    Returns:
        The replies, and a `Measurement` of each. The first includes the start of the process.
    """
    replies, timestamps = [], [time.perf_counter()]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            bufsize=1,
        )
        for line in input_lines:
            print(line, file=process.stdin)
            reply = process.stdout.readline()
            if not reply:
                log.seek(0)
                sys.exit(log.read())
            replies.append(json.loads(reply))
            timestamps.append(time.perf_counter())
        process.stdin.close()
        _, _, usage = os.wait4(process.pid, 0)
    peak_megabytes = usage.ru_maxrss / 1024
    return replies, [
        Measurement(end - start, peak_megabytes) for start, end in pairwise(timestamps)
    ]


def measure_cold_start(image_path, checkout=timing.REPOSITORY):
    timing.clear_cached_results()
    command = timing.get_cvr_command(checkout)
    return timing.measure_command(*command, "ask", image_path, "-q", FIRST_QUESTION)


def measure_chat(image_path, questions):
    """Return a `Measurement` of each turn of one `cvr ask --chat`."""
    command = [*timing.get_cvr_command(), "ask", image_path, "--chat", "--json"]
    return measure_dialogue(command, questions)[1]


def compare_chat(pipeline_commands, baseline_checkout):
    """Compare a cold start and three follow-ups about one image."""
    image_path = resolve_sample("sample:motorcycle")
    first_run = measure_cold_start(image_path)
    print(
        f"First run, with any model conversion: {first_run.seconds:.1f} s,"
        f" {first_run.peak_megabytes:.0f} MB"
    )
    cold_start = timing.get_median([measure_cold_start(image_path) for _ in range(3)])
    questions = [FIRST_QUESTION, *FOLLOW_UPS]
    timing.clear_cached_results()
    _, uncached_follow_up = measure_chat(image_path, questions[:2])
    timing.clear_cached_results()
    # Any earlier chat stores the KV cache of the examples for rewriting follow-ups.
    measure_chat("sample:cat", ["What animal is this?", "Is it asleep?"])
    cvr_turns = measure_chat(image_path, questions)
    if baseline_checkout:
        measure_cold_start(image_path, baseline_checkout)  # It may convert the model differently.
        runs = [measure_cold_start(image_path, baseline_checkout) for _ in range(3)]
        title = f"Cold start; {baseline_checkout}"
        timing.print_comparison(title, timing.get_median(runs), cold_start)
    requests = [json.dumps({"images": [image_path], "text": text}) for text in questions]
    for name, command in pipeline_commands.items():
        _, baseline_turns = measure_dialogue(command, requests)
        timing.print_comparison(f"Cold start; {name}", baseline_turns[0], cold_start)
        title = f"{FOLLOW_UPS[0]} In the first chat ever; {name}"
        timing.print_comparison(title, baseline_turns[1], uncached_follow_up)
        for question, *turns in zip(FOLLOW_UPS, baseline_turns[1:], cvr_turns[1:], strict=True):
            timing.print_comparison(f"{question}; {name}", *turns)


def compare_throughput(items, tiled_count, pipeline_commands, server_url, temp_directory):
    """Compare the mean time per question, and the accuracy."""
    total, results = answer_with_cvr(items, temp_directory)
    # Evenly spaced.
    tiled_indices = [len(items) * (2 * n + 1) // (2 * tiled_count) for n in range(tiled_count)]

    def compare(name, indices, answer_items):
        subset = [items[index] for index in indices]
        baseline, replies = answer_items(subset)
        baseline.accuracy = score_results(subset, map(parse_reply, subset, replies, strict=True))
        cvr = Measurement(total.seconds / len(items), total.peak_megabytes)
        cvr.accuracy = score_results(subset, [results[index] for index in indices])
        timing.print_comparison(f"Each of {len(subset)} questions; {name}", baseline, cvr)

    for name, command in pipeline_commands.items():
        indices = range(len(items)) if "--one-tile" in command else tiled_indices
        compare(name, indices, partial(answer_with_pipeline, command))
    if server_url and tiled_indices:
        compare("llama.cpp", tiled_indices, partial(answer_with_server, server_url))


def answer_with_cvr(items, temp_directory):
    """Return the measurement and results of one process with an empty cache."""
    items_path, output_path = temp_directory / "items.jsonl", temp_directory / "answers.json"
    renumbered = (item.model_copy(update={"id": str(index)}) for index, item in enumerate(items))
    items_path.write_text("\n".join(item.model_dump_json() for item in renumbered))
    timing.measure_command(sys.executable, "-c", CONVERT_MODELS_SCRIPT)
    timing.clear_cached_results()
    measurement = timing.measure_command(
        sys.executable, "-m", "benchmarks.performance.answer_items", items_path, output_path
    )
    return measurement, json.loads(output_path.read_text())


def answer_with_pipeline(command, items):
    warm_up = {"images": [], "text": "Say no."}
    requests = [{"images": item.images, "text": format_prompt(item)} for item in items]
    (_, *replies), (_, *turns) = measure_dialogue(command, map(json.dumps, [warm_up, *requests]))
    return Measurement(fmean(turn.seconds for turn in turns), turns[0].peak_megabytes), replies


def answer_with_server(url, items):
    """Return the mean time per item and the replies. The server's memory is not measured."""
    completions = OpenAI(base_url=url, api_key="none", timeout=3600).chat.completions

    def answer_item(item):
        data_urls = (get_lazy_image(create_reference(path)).to_data_url() for path in item.images)
        content = [{"type": "image_url", "image_url": {"url": url}} for url in data_urls]
        content.append({"type": "text", "text": format_prompt(item)})
        messages = [{"role": "user", "content": content}]
        response = completions.create(
            model=VIEWER, messages=messages, max_tokens=MAX_TOKENS, temperature=0
        )
        return response.choices[0].message.content

    start = time.perf_counter()
    replies = map_ordered(answer_item, items, SERVER_SLOT_COUNT)
    return Measurement((time.perf_counter() - start) / len(items), math.nan), replies


def sample_questions(data_directory, size):
    sample = question_sets.sample_items(data_directory, "choice", "reporting", size * 3 // 4)
    sample += question_sets.sample_items(data_directory, "open", "reporting", size // 4)
    return [item for _, item in sample]


def format_prompt(item):
    """Return the question, with any options in the format that SmolVLM was trained on."""
    if item.is_open:
        return item.question
    options = "\n".join(map("{}. {}".format, ascii_uppercase, item.options, strict=False))
    return f"Question: {item.question}\nChoices:\n{options}\nAnswer with the letter."


def parse_reply(item, reply):
    """Return a result whose choice is the first option letter, or else option text, in `reply`."""
    letters = ascii_uppercase[: len(item.options)]
    by_letter = [letters.index(word) for word in re.findall(r"\b[A-Z]\b", reply) if word in letters]
    by_text = [index for index, text in enumerate(item.options) if text.lower() in reply.lower()]
    return {"answer": reply, "choice": (by_letter or by_text)[:1]}


def score_results(items, results):
    return f"{100 * fmean(map(question_sets.is_correct, items, results, strict=True)):.0f}"


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--size", type=int, default=100, help="number of questions; 0 for none")
    parser.add_argument("--tiled", type=int, default=4, help="questions for the tiling baselines")
    parser.add_argument("--server", metavar="URL", help="such as http://127.0.0.1:8080/v1")
    parser.add_argument("--baseline", type=Path, help="a checkout to compare the cold start with")
    parser.add_argument("--skip-chat", action="store_true", help="skip cold start and follow-ups")
    parser.add_argument("--converted", type=Path, help="a directory of ONNX exports to reuse")
    args = parser.parse_args()
    pipeline_commands = {"pipeline": PIPELINE_COMMAND} if args.tiled else {}
    pipeline_commands["pipeline at one tile"] = [*PIPELINE_COMMAND, "--one-tile"]
    with tempfile.TemporaryDirectory() as directory:
        temp_directory = Path(directory)
        timing.set_empty_home(temp_directory / "home", args.converted and args.converted.resolve())
        timing.print_comparison_header()
        if not args.skip_chat:
            compare_chat(pipeline_commands, args.baseline and args.baseline.absolute())
        if args.size:
            items = sample_questions(args.data, args.size)
            compare_throughput(items, args.tiled, pipeline_commands, args.server, temp_directory)


if __name__ == "__main__":
    main()
