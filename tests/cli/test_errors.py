"""Signals, concurrent processes, full disks and oversized input, with real `cvr` processes."""

import json
import os
import random
import resource
import signal
import subprocess
import time

import pytest
from PIL import Image

from tests.helpers import (
    COLOURS,
    REMOTE_MODEL_FLAGS,
    get_executable_path,
    write_class_directories,
    write_items,
)

QUESTION_FLAGS = ("-q", "What?", "-q", "Why?", "--method", "base", *REMOTE_MODEL_FLAGS)


def start_cvr(*arguments, limits=None, **env):
    def configure_child():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job inherits SIG_IGN.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)  # RLIMIT_FSIZE then simulates a full disk.
        for resource_id, limit in (limits or {}).items():
            resource.setrlimit(resource_id, (limit, limit))

    return subprocess.Popen(
        [get_executable_path("cvr"), *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in env.items()},
        preexec_fn=configure_child,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_exit(process, expected_status=0):
    """Check the exit status. Return stdout on success, and otherwise stderr."""
    out, err = process.communicate(timeout=300)
    assert process.returncode == expected_status, err
    assert "Traceback" not in err
    return out if expected_status == 0 else err


@pytest.fixture
def commands(tmp_path, endpoint):
    """By name, two functions of an output directory: a command's arguments, and its result."""
    image_directory = write_class_directories(tmp_path / "in", images_per_class=12)
    items = write_items(tmp_path / "items", 12)
    label_flags = ("--labels", ",".join(COLOURS))
    endpoint.delay = 0.1
    return {
        "classify": (
            lambda out: ("classify", image_directory, *label_flags, "--out", out / "a.csv"),
            lambda out: (out / "a.csv").read_text(),
        ),
        "each": (
            lambda out: ("ask", image_directory, "--each", *QUESTION_FLAGS, "--out", out / "a.csv"),
            lambda out: (out / "a.csv").read_text(),
        ),
        "eval": (
            lambda out: (
                "eval",
                items,
                "--method",
                "paper",
                "--out",
                out / "run",
                *REMOTE_MODEL_FLAGS,
            ),
            lambda out: [
                (row["id"], row["choice"], row["trace"])
                for row in map(json.loads, (out / "run/samples.jsonl").read_text().splitlines())
            ],
        ),
        "exemplars": (
            lambda out: ("exemplars", "add", items, "--pool", out / "pool", *REMOTE_MODEL_FLAGS),
            lambda out: wait_for_exit(start_cvr("exemplars", "export", "--pool", out / "pool")),
        ),
    }


@pytest.mark.parametrize("kill_count", [2, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["classify", "each", "eval", "exemplars"])
def test_rerun_after_kill_matches_uninterrupted_run(
    commands, tmp_path, converted, name, kill_count
):
    get_arguments, read_result = commands[name]
    start_time = time.monotonic()
    wait_for_exit(start_cvr(*get_arguments(tmp_path / "uninterrupted")))
    duration, expected = time.monotonic() - start_time, read_result(tmp_path / "uninterrupted")
    for attempt in range(kill_count):
        out = tmp_path / str(attempt)
        (out / "cache").mkdir(parents=True)
        (out / "cache" / "converted").symlink_to(converted)
        process = start_cvr(*get_arguments(out), CVR_HOME=out)
        time.sleep(duration * random.Random(attempt).uniform(0.2, 1))
        process.kill()
        process.communicate()
        wait_for_exit(start_cvr(*get_arguments(out), CVR_HOME=out))
        assert read_result(out) == expected


def test_sigint_does_not_wait_for_requests(commands, tmp_path, endpoint):
    endpoint.delay = 600
    process = start_cvr(*commands["eval"][0](tmp_path))
    while not endpoint.requests:
        assert process.poll() is None
        time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert "Error" not in wait_for_exit(process, 130)


@pytest.mark.parametrize("method", ["viewer", "descriptions"])
def test_sigint_sends_no_more_requests(tmp_path, endpoint, method):
    endpoint.delay = 600
    image_directory, labels = (
        write_class_directories(tmp_path, images_per_class=12),
        ",".join(f"kind {n}" for n in range(40)),
    )
    models = ("--reasoner", "openai:fake", "--viewer", "openai:fake")
    process = start_cvr(
        "classify", image_directory, "--labels", labels, "--method", method, *models
    )
    while len(endpoint.requests) < 4:
        assert process.poll() is None
        time.sleep(0.1)
    endpoint.delay = 0
    process.send_signal(signal.SIGINT)
    assert "Error" not in wait_for_exit(process, 130)
    assert len(endpoint.requests) == 4


def test_concurrent_processes_share_new_home(commands, tmp_path):
    get_arguments, read_result = commands["classify"]
    output_directories = [tmp_path / str(index) for index in range(4)]
    for process in [
        start_cvr(*get_arguments(out), CVR_HOME=tmp_path / "home") for out in output_directories
    ]:
        wait_for_exit(process)
    assert len({read_result(out) for out in output_directories}) == 1


def test_full_disk_preserves_previous_output(commands, tmp_path):
    get_arguments, read_result = commands["classify"]
    wait_for_exit(start_cvr(*get_arguments(tmp_path)))
    expected = read_result(tmp_path)
    wait_for_exit(start_cvr("cache", "--clear"))
    wait_for_exit(start_cvr(*get_arguments(tmp_path), limits={resource.RLIMIT_FSIZE: 20_000}))
    assert "Cannot write" in wait_for_exit(
        start_cvr(*get_arguments(tmp_path), limits={resource.RLIMIT_FSIZE: 500}), 1
    )
    assert read_result(tmp_path) == expected
    process = start_cvr(*commands["exemplars"][0](tmp_path), limits={resource.RLIMIT_FSIZE: 500})
    assert "disk" in wait_for_exit(process, 1)


def test_classify_with_unwritable_home(commands, tmp_path):
    get_arguments, read_result = commands["classify"]
    (tmp_path / "file").touch()  # Unlike a permission bit, this also blocks root.
    wait_for_exit(start_cvr(*get_arguments(tmp_path), CVR_HOME=tmp_path / "file" / "home"))
    assert read_result(tmp_path).count("\n") == 37


def test_oversized_input_rejected_within_resource_limits(tmp_path):
    Image.new("1", (20_000, 20_000)).save(tmp_path / "huge.png")
    vertices = "".join(f"property float {axis}\n" for axis in "xyz")
    header = (
        f"ply\nformat binary_little_endian 1.0\nelement vertex {10**10}\n{vertices}end_header\n"
    )
    (tmp_path / "huge.ply").write_text(header)
    (tmp_path / "labels.txt").write_text("\n".join(f"label {n}" for n in range(200_000)))
    with (tmp_path / "items.jsonl").open("w") as sparse:
        sparse.truncate(2**33)
    limits = {resource.RLIMIT_DATA: 2**31, resource.RLIMIT_CPU: 30}
    process = start_cvr("classify", tmp_path, "--labels", "a,b", limits=limits)
    assert process.communicate()[0].count("more than") == 2
    assert "50,000" in wait_for_exit(
        start_cvr("classify", tmp_path, "--labels-file", tmp_path / "labels.txt", limits=limits), 2
    )
    assert "limit" in wait_for_exit(
        start_cvr("eval", tmp_path / "items.jsonl", "--out", tmp_path / "o", limits=limits), 2
    )
