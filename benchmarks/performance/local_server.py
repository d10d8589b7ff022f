"""Time `cvr eval` against your own server, with default concurrency and with one request at a time.

The model takes every role, and unknown options are passed to `cvr eval`. Start llama.cpp's server
with `--no-cache-prompt --cache-ram 0`, so that neither run reuses the other's work.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from openai import OpenAI

from benchmarks.performance.timing import get_cvr_command


def check_no_prompt_cache(url, model):
    """Exit if the server caches prompts. This also warms it up."""
    completions = OpenAI(base_url=url, api_key="none").chat.completions
    messages = [{"role": "user", "content": "Say one word about the weather."}]
    for _ in range(2):
        usage = completions.create(model=model, messages=messages, max_tokens=1).usage
    if usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens:
        sys.exit("The server caches prompts: start it with --no-cache-prompt --cache-ram 0.")


def time_evaluation(title, eval_arguments, variables):
    """Run `cvr eval` with an empty cache and `variables` set, and return its time in seconds."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("CVR_", "OPENAI_"))
    }
    with tempfile.TemporaryDirectory() as home:
        start = time.perf_counter()
        process = subprocess.run(
            [*get_cvr_command(), "eval", *eval_arguments, "--out", f"{home}/run"],
            env=environment | variables | {"CVR_HOME": home},
            capture_output=True,
            text=True,
            check=False,
        )
        seconds = time.perf_counter() - start
        metrics_path = Path(home, "run", "metrics.json")
        if not metrics_path.exists():
            sys.exit(process.stderr)
        for method, work in json.loads(metrics_path.read_text())["work"].items():
            print(
                f"{title}, {method}: {work['failed']} of {work['samples']} failed,"
                f" {work['unparsed']} unparsed, tokens {work['tokens']}",
                *work["commonest_errors"],
                sep="\n  ",
            )
    print(f"{title}: {seconds:.1f} s", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the base URL of an OpenAI-compatible server")
    parser.add_argument("model", help="the model's name on that server")
    parser.add_argument("items", help="an items file")
    args, eval_options = parser.parse_known_args()
    check_no_prompt_cache(args.url, args.model)
    roles = [f"--{role}=openai:{args.model}" for role in ("reasoner", "captioner", "viewer")]
    eval_arguments = [args.items, *eval_options, *roles]
    variables = {"OPENAI_BASE_URL": args.url}
    concurrent = time_evaluation("Default", eval_arguments, variables)
    sequential = time_evaluation("Sequential", eval_arguments, variables | {"CVR_CONCURRENCY": "1"})
    print(f"Ratio: {concurrent / sequential:.2f}")


if __name__ == "__main__":
    main()
