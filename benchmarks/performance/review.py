"""Time the start, first page load and corrections of `cvr review`, by directory size.

The files are empty and their embeddings synthetic, as in `scale`, so no thumbnail is rendered. A
correction is timed in Chromium's large view, from the key press until the other files have been
relabelled and the next file is shown.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from benchmarks.performance.scale import LABELS, create_indexed_files
from benchmarks.performance.timing import get_cvr_command
from benchmarks.reporting import print_row

RUN_COUNT = 3
CORRECTIONS_PER_RUN = 10

# Resolves to the seconds from pressing `key`, or from navigation, until `selector` matches.
_WAIT_SCRIPT = """([key, selector]) => new Promise((resolve) => {
  const start = key ? performance.now() : 0, initialHash = location.hash;
  const isDone = () => document.querySelector(selector) && (!key || location.hash !== initialHash);
  const poll = () => (isDone() ? resolve((performance.now() - start) / 1000) : setTimeout(poll));
  if (key) document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  poll();
})"""


def time_review(browser, directory):
    """Return the seconds of server start, page load, their sum, and the median correction."""
    command = [
        *get_cvr_command(),
        "review",
        directory,
        "--labels",
        ",".join(LABELS),
        "--no-browser",
    ]
    with browser.new_page() as page:
        start = time.perf_counter()
        server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        try:
            url = server.stdout.readline().decode()
            start_seconds = time.perf_counter() - start
            page.goto(url, wait_until="commit")
            load_seconds = page.evaluate(_WAIT_SCRIPT, [None, "body:has(nav a) .tile"])
            page.evaluate(_WAIT_SCRIPT, ["Enter", "#details h2"])
            correction_seconds = [
                page.evaluate(_WAIT_SCRIPT, ["a", "#status.good"])
                for _ in range(CORRECTIONS_PER_RUN)
            ]
        finally:
            server.kill()
            server.wait()
    return start_seconds, load_seconds, start_seconds + load_seconds, median(correction_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[500, 50_000], help="file counts")
    sizes = parser.parse_args().sizes
    print_row("Files", "Server start", "Page load", "Both", "Correction")
    with tempfile.TemporaryDirectory() as temp_directory, sync_playwright() as playwright:
        home = Path(temp_directory, "home")
        os.environ["CVR_HOME"] = str(home)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for size in sizes:
            directory = Path(temp_directory, str(size))
            create_indexed_files(directory, 0, size)
            runs = [time_review(browser, directory) for _ in range(RUN_COUNT)]
            print_row(f"{size:,}", *(f"{median(times):.2f} s" for times in zip(*runs, strict=True)))
            shutil.rmtree(home / "data")  # The next size starts with no corrections.


if __name__ == "__main__":
    main()
