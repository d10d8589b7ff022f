"""Command-line arguments that the benchmarks and calibration scripts share."""

import argparse
from pathlib import Path

from cvr_llm import config


def create_parser(description):
    """Return a parser whose first argument, `data`, is parsed to an absolute path."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data",
        type=lambda text: Path(text).resolve(),
        help="the data directory that docs/results.md describes",
    )
    return parser


def add_encoder_option(parser):
    parser.add_argument(
        "--encoder",
        default=config.DEFAULT_MODELS["clip"],
        help="CLIP or SigLIP checkpoint (default: %(default)s)",
    )
