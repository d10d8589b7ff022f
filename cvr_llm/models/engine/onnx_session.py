"""ONNX Runtime sessions for models that are exported on first use and cached on disk."""

import shutil
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cvr_llm import config

GRAPH_FILE = "model.onnx"
WEIGHTS_FILE = "weights.bin"
_CHECKSUM_FILE = "checksum"  # Written last, so it also marks an export as complete.
# Prepacked weights decode a single sequence faster, but double the memory use.
_MAX_PREPACKED_BYTES = 1e9


def load_session(name: str, export: Callable[[Path], None], multithreaded: bool = False) -> Any:
    """Return an InferenceSession for a cached model, exporting it if it is missing or corrupt.

    Args:
        name: The model's directory in the cache.
        export: Writes GRAPH_FILE and WEIGHTS_FILE into the given directory.
        multithreaded: Use all cores for each run. Otherwise callers run one batch per core.
    """
    from filelock import FileLock

    directory = config.get_converted_models_directory() / name
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / "lock"):
            _ensure_exported(directory, export)
            _detach_hard_links(directory / WEIGHTS_FILE)
            return _create_session(directory, multithreaded)
    except OSError:  # The cache is read-only or full.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp_directory:
            export(Path(temp_directory))
            return _create_session(Path(temp_directory), multithreaded)


def is_exported(name: str) -> bool:
    """Return whether the cache holds a complete export called `name`."""
    return (config.get_converted_models_directory() / name / _CHECKSUM_FILE).exists()


def _ensure_exported(directory: Path, export: Callable[[Path], None]) -> None:
    paths = [directory / GRAPH_FILE, directory / WEIGHTS_FILE]
    checksum_path = directory / _CHECKSUM_FILE
    if not checksum_path.exists() or checksum_path.read_bytes() != _compute_checksum(paths):
        for path in paths:  # Unlink first: another process may have them memory-mapped.
            path.unlink(missing_ok=True)
        export(directory)
        checksum_path.write_bytes(_compute_checksum(paths))


def _detach_hard_links(path: Path) -> None:
    """Replace `path` with a copy if it has other hard links, such as from a backup.

    ONNX Runtime refuses to load such a weights file. The other links are left unchanged.
    """
    if path.stat().st_nlink > 1:
        temp_path = path.with_suffix(".tmp")
        try:
            shutil.copyfile(path, temp_path)
            temp_path.replace(path)
        finally:
            temp_path.unlink(missing_ok=True)


def _create_session(directory: Path, multithreaded: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Fatal errors only.
    options.intra_op_num_threads = config.get_thread_count() if multithreaded else 1
    if multithreaded:
        # Chat model graphs have nothing to fuse, and the optimizer would double the load time.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if (directory / WEIGHTS_FILE).stat().st_size > _MAX_PREPACKED_BYTES:
            options.add_session_config_entry("session.disable_prepacking", "1")
    return onnxruntime.InferenceSession(directory / GRAPH_FILE, options, ["CPUExecutionProvider"])


def _compute_checksum(paths: list[Path]) -> bytes:
    crc = 0
    for path in filter(Path.exists, paths):
        with path.open("rb") as file:
            # Large reads, because each must reacquire the GIL while other threads import modules.
            while chunk := file.read(2**24):
                crc = zlib.crc32(chunk, crc)
    return b"%08x" % crc
