"""Commands give the same output on a real two-node Ray cluster as in a single process."""

import json
import os
import signal
import time

import psutil
import pytest

from cvr_llm.media.frame_sampler import FrameSampler
from tests.cli.test_errors import QUESTION_FLAGS, start_cvr, wait_for_exit
from tests.helpers import (
    COLOURS,
    REMOTE_MODEL_FLAGS,
    get_sample_path,
    write_class_directories,
    write_items,
)
from tests.media.video.synthetic import write_scene_video

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(endpoint, tmp_path, monkeypatch):
    """A local cluster whose workers have their own CVR_HOME, as on other machines."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps it on loopback.
    from ray.cluster_utils import Cluster

    with monkeypatch.context() as workers:
        workers.setenv("CVR_HOME", str(tmp_path / "workers"))
        nodes = Cluster()
        for _ in range(2):
            nodes.add_node(num_cpus=1, include_dashboard=False, node_ip_address="127.0.0.1")
    yield nodes.address
    nodes.shutdown()


def kill_busy_worker(driver):
    while driver.poll() is None:
        for process in psutil.Process().children(recursive=True):
            if "ray::_run_on_worker" in " ".join(process.cmdline()):
                time.sleep(1)
                os.kill(process.pid, signal.SIGKILL)
                return
        time.sleep(0.05)
    pytest.fail(driver.communicate()[1])


def test_classify_survives_worker_death(cluster, tmp_path):
    directory = write_class_directories(tmp_path / "in", images_per_class=100)
    command = ("classify", directory, "--labels", ",".join(COLOURS))
    driver = start_cvr(*command, "--ray", cluster, "--out", tmp_path / "cluster.csv")
    kill_busy_worker(driver)
    wait_for_exit(driver)
    wait_for_exit(start_cvr("cache", "--clear"))
    wait_for_exit(start_cvr(*command, "--out", tmp_path / "single.csv"))
    assert (tmp_path / "cluster.csv").read_text() == (tmp_path / "single.csv").read_text()


def test_driver_stores_crop_features(cluster, cvr, monkeypatch):
    command = ("classify", get_sample_path("coffee"), "--tags", "--labels")
    wait_for_exit(start_cvr(*command, "cup", "--ray", cluster))
    monkeypatch.delattr(FrameSampler, "load_frames")
    assert "spoon" in cvr(*command, "spoon").out


def test_eval_survives_worker_death(cluster, tmp_path):
    def read_samples(out):
        lines = (tmp_path / out / "samples.jsonl").read_text().splitlines()
        return [(row["id"], row["choice"], row["trace"]) for row in map(json.loads, lines)]

    methods = ("--method", "caid", "--method", "paper")
    command = ("eval", write_items(tmp_path, 12), *methods, *REMOTE_MODEL_FLAGS)
    driver = start_cvr(*command, "--ray", cluster, "--out", tmp_path / "cluster")
    kill_busy_worker(driver)
    wait_for_exit(driver)
    wait_for_exit(start_cvr(*command, "--out", tmp_path / "single"))
    assert read_samples("cluster") == read_samples("single")


def test_each_survives_worker_death(cluster, tmp_path, endpoint):
    endpoint.delay = 0.3
    directory = write_class_directories(tmp_path / "in", images_per_class=8)
    (directory / "broken.png").write_text("broken")
    command = ("ask", directory, "--each", *QUESTION_FLAGS)
    driver = start_cvr(*command, "--ray", cluster, "--out", tmp_path / "cluster.csv")
    kill_busy_worker(driver)
    assert "25 files: 1 failed" in wait_for_exit(driver, 1)
    wait_for_exit(start_cvr(*command, "--out", tmp_path / "single.csv"), 1)
    assert (tmp_path / "cluster.csv").read_text() == (tmp_path / "single.csv").read_text()


def test_moments_equal_single_process(cluster, tmp_path):
    videos = [write_scene_video(tmp_path / f"{n}.mp4", [(n, 3), (2, 5)]) for n in range(2)]
    command = ("classify", *videos, "--labels", ",".join(COLOURS), "--moments")
    wait_for_exit(start_cvr(*command, "--ray", cluster, "--out", tmp_path / "cluster.csv"))
    wait_for_exit(start_cvr("cache", "--forget", tmp_path))
    wait_for_exit(start_cvr(*command, "--out", tmp_path / "single.csv"))
    assert (tmp_path / "cluster.csv").read_text() == (tmp_path / "single.csv").read_text()
