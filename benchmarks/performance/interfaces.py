"""Time every job through the command, Python, `cvr studio` and `cvr mcp`, with cached results.

A model takes the same time through every interface, so an untimed first call caches its results,
and the figures are the overhead that remains. A large input is copies of the sample photographs
or of one video of them, which share their results, or a generated PDF with a text layer.

The command is a whole process. Python and the servers are already running. Each cell has the CPU
seconds of client and server together, and then the wall seconds.
"""

import argparse
import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import NamedTuple

import av
import httpx
import psutil
from anyio.from_thread import start_blocking_portal
from langgraph_sdk import get_sync_client
from mcp import Client, StdioServerParameters
from PIL import Image

from benchmarks.performance import timing
from benchmarks.performance.extraction import write_long_pdf
from benchmarks.reporting import print_row
from cvr_llm import config
from cvr_llm.cli.input_paths import SAMPLES, resolve_sample

COPY_COUNT = 1000  # of each photograph, and of the video
PAGE_COUNT = 50
CVR = timing.get_cvr_command()


class Job(NamedTuple):
    input_title: str
    arguments: list[str]  # of the command
    graph_call: tuple[str, dict, dict] | None = None  # the graph's name, input and context
    tool_call: tuple[str, dict] | None = None  # the MCP tool's name and arguments


def write_inputs(directory):
    for name in ("photos", "photo-copies", "video-copies"):
        (directory / name).mkdir(parents=True)
    with av.open(directory / "video.mp4", "w") as output:
        stream = output.add_stream("h264", 10, width=640, height=480)
        for name in SAMPLES:
            image = Image.open(resolve_sample(f"sample:{name}")).resize((640, 480))
            image.save(directory / "photos" / f"{name}.jpg")
            for _ in range(20):
                output.mux(stream.encode(av.VideoFrame.from_image(image)))
        output.mux(stream.encode())
    for index in range(COPY_COUNT):
        (directory / "video-copies" / f"{index}.mp4").hardlink_to(directory / "video.mp4")
        for path in (directory / "photos").iterdir():
            (directory / "photo-copies" / f"{index}-{path.name}").hardlink_to(path)
    write_long_pdf(directory / "short.pdf", 1)
    write_long_pdf(directory / "long.pdf", PAGE_COUNT)


def create_jobs(directory):
    """Return each job's small and large variant, by the job's name."""
    photo = "1 photograph", f"{directory}/photos/cat.jpg"
    photos = [
        (f"{len(SAMPLES)} photographs", f"{directory}/photos"),
        (f"{len(SAMPLES) * COPY_COUNT:,} photographs", f"{directory}/photo-copies"),
    ]
    videos = [
        ("1 video", f"{directory}/video.mp4"),
        (f"{COPY_COUNT:,} videos", f"{directory}/video-copies"),
    ]
    short_pdf = "1 page", f"{directory}/short.pdf"
    long_pdf = f"{PAGE_COUNT} pages", f"{directory}/long.pdf"
    labels, fields = list(SAMPLES), ["company", "date:date", "total:number"]
    pair = {"task": "Which animal is it?", "a": "A tabby cat.", "b": "A room."}

    def create_ask_job(title, path, question):
        graph_call = "reasoning", {"images": [path], "question": question}, {}
        tool_call = "ask_media", {"paths": [path], "question": question}
        return Job(title, ["ask", path, "-q", question], graph_call, tool_call)

    def create_each_job(title, path, question="What is this?"):
        graph_call = "each", {"paths": [path], "questions": [question]}, {}
        return Job(title, ["ask", path, "--each", "-q", question], graph_call)

    def create_extract_job(title, path):
        arguments = ["extract", path, *(f"--field={field}" for field in fields)]
        graph_call = "each", {"paths": [path], "response_format": fields}, {}
        tool_call = "extract_media", {"path": path, "fields": fields}
        return Job(title, arguments, graph_call, tool_call)

    def create_classify_job(title, path, mode="single"):
        context = {} if mode == "single" else {mode: True}
        arguments = ["classify", path, "--labels", ",".join(labels), *(f"--{k}" for k in context)]
        graph_call = "recognition", {"paths": [path], "labels": labels}, context
        tool_call = "classify_media", {"path": path, "labels": labels, "mode": mode}
        return Job(title, arguments, graph_call, tool_call)

    def create_find_job(title, path, text="a cat"):
        graph_call = "search", {"paths": [path], "text": text}, {}
        tool_call = "find_media", {"path": path, "text": text}
        return Job(title, ["find", text, path], graph_call, tool_call)

    judge_arguments = ["judge", pair["a"], pair["b"], "-q", pair["task"], "--no-reasons"]
    return {
        "ask": [
            create_ask_job(*photo, "What is this?"),
            create_ask_job(*long_pdf, "What is the date of issue?"),
        ],
        "each": [create_each_job(*source) for source in photos],
        "extract": [create_extract_job(*source) for source in (short_pdf, long_pdf)],
        "classify": [create_classify_job(*source) for source in photos],
        "tags": [create_classify_job(*source, "tags") for source in photos],
        "moments": [create_classify_job(*source, "moments") for source in videos],
        "find": [create_find_job(*source) for source in photos],
        "judge": [Job("1 pair", judge_arguments, ("judge", pair, {"reasons": False}))],
        "suggest-labels": [Job(title, ["suggest-labels", path]) for title, path in photos],
    }


def run_command(*arguments):
    subprocess.run([*CVR, *arguments], check=True, stdout=subprocess.DEVNULL)


def invoke_graph(name, graph_input, context):
    import_module(f"cvr_llm.graphs.{name}").graph.invoke(graph_input, context=context)


def start_studio(stack, directory):
    """Start `cvr studio` until `stack` closes. Return a function that runs a graph on it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [*CVR, "studio", "--no-browser", "--port", str(port), "--allow", directory]
    server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    stack.callback(server.kill)
    client = get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None)
    while server.poll() is None:
        with suppress(httpx.ConnectError):
            client.assistants.search()
            break
        time.sleep(0.5)
    return lambda name, graph_input, context: client.runs.wait(
        None, name, input=graph_input, context=context
    )


def start_mcp(stack, directory):
    """Start `cvr mcp` until `stack` closes. Return a function that calls one of its tools."""
    arguments = [*CVR[1:], "mcp", "--allow", str(directory)]
    parameters = StdioServerParameters(command=CVR[0], args=arguments, env=dict(os.environ))
    portal = stack.enter_context(start_blocking_portal())
    client = stack.enter_context(portal.wrap_async_context_manager(Client(parameters)))

    def call_tool(name, arguments):
        if (result := portal.call(client.call_tool, name, arguments)).is_error:
            raise RuntimeError(f"{name} failed: {result.content}")

    return call_tool


def get_cpu_seconds():
    """Return the CPU time of this process and its descendants, running or finished."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def measure_calls(function, calls, repeat_count):
    """Return a cell for each of `calls`, which is the arguments of `function`, or None."""

    def measure_call(arguments):
        cpu_start, wall_start = get_cpu_seconds(), time.perf_counter()
        function(*arguments)
        wall_seconds = time.perf_counter() - wall_start
        return get_cpu_seconds() - cpu_start, wall_seconds

    def format_cell(arguments):
        _warm_up, *runs = (measure_call(arguments) for _ in range(1 + repeat_count))
        return " / ".join(f"{median(seconds):.2f}" for seconds in zip(*runs, strict=True))

    return [format_cell(arguments) if arguments else "" for arguments in calls]


def print_table(directory, job_names, repeat_count):
    """Measure one interface at a time, since an idle server uses CPU time too."""
    jobs_by_name = create_jobs(directory)
    rows = [(name, job) for name in job_names or jobs_by_name for job in jobs_by_name[name]]
    jobs = [job for _, job in rows]
    measure = partial(measure_calls, repeat_count=repeat_count)
    columns = [measure(run_command, [job.arguments for job in jobs])]
    columns.append(measure(invoke_graph, [job.graph_call for job in jobs]))
    with ExitStack() as stack:
        columns.append(measure(start_studio(stack, directory), [job.graph_call for job in jobs]))
    with ExitStack() as stack:
        columns.append(measure(start_mcp(stack, directory), [job.tool_call for job in jobs]))
    print_row("Job", "Input", "Command", "Python", "Studio", "MCP")
    for (name, job), *cells in zip(rows, *columns, strict=True):
        print_row(name, job.input_title, *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=create_jobs(""), help="default: all")
    parser.add_argument("--repeat", type=int, default=3, help="timed calls, for their median")
    parser.add_argument("--directory", type=Path, help="keep the inputs and cache here for reuse")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(args.directory or temp_directory).resolve()
        if not (directory / "inputs").exists():
            timing.set_empty_home(directory / "home", config.get_converted_models_directory())
            write_inputs(directory / "inputs")
        os.environ["CVR_HOME"] = str(directory / "home")
        print_table(directory / "inputs", args.jobs, args.repeat)


if __name__ == "__main__":
    main()
