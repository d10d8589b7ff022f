"""Resolves a model's name, a Hugging Face ID or a path, to a local directory.

A model is downloaded once. After that, no network request is made.
"""

import hashlib
import json
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cvr_llm.errors import CvrError, FatalError, InputError, summarize_error
from cvr_llm.models import layouts
from cvr_llm.paths import expand_user
from cvr_llm.storage import cache
from cvr_llm.storage.file_hashes import get_change_time

_logger = logging.getLogger(__name__)

_MAX_TIMEOUT_SECONDS = 86_400
_download_lock = threading.Lock()
_unverified_snapshots: set[Path] = set()  # In use, although the Hub could not be reached.

_WEIGHT_SUFFIXES = (".safetensors", ".bin")
_MODEL_SUFFIXES = (*layouts.CONFIG_SUFFIXES, *_WEIGHT_SUFFIXES)


def check_available(name: str) -> None:
    """Raise early if `name` is unknown or gated, before other models are downloaded."""
    if _find_local_directory(name):
        return
    snapshot = _find_snapshot(name)
    if not (snapshot and layouts.has_required_files(snapshot)):
        _list_remote_files(name, None)


def is_downloaded(name: str) -> bool:
    """Return whether `name` is a local directory or is completely downloaded."""
    snapshot = _find_snapshot(name)
    return bool(_find_local_directory(name) or (snapshot and _is_complete(snapshot)))


def fetch_model(name: str) -> Path:
    """Return the directory of the model `name`, after downloading any missing files."""
    if directory := _find_local_directory(name):
        return directory
    with _download_lock:
        snapshot = _find_snapshot(name)
        if snapshot and (snapshot in _unverified_snapshots or _is_complete(snapshot)):
            return snapshot
        try:
            return _download(name, snapshot)
        except CvrError:
            if not (snapshot and layouts.has_required_files(snapshot)):
                raise
            _logger.warning(
                "Cannot verify with Hugging Face that %s is complete: using it as is.", name
            )
            _unverified_snapshots.add(snapshot)
            return snapshot


def fetch_base_model(directory: Path) -> Path:
    """Return the directory of an adapter's base model, or `directory` for any other model."""
    config_path = directory / "adapter_config.json"
    if not config_path.exists():
        return directory
    return fetch_model(json.loads(config_path.read_bytes())["base_model_name_or_path"])


def compute_fingerprint(directory: Path) -> str:
    """Return a Hub snapshot's commit, or else a content hash, cached by file size and ctime."""
    if directory.parent.name == "snapshots":
        return directory.name
    files = sorted(path for path in directory.iterdir() if path.suffix in _MODEL_SUFFIXES)
    stats = [(str(p.resolve()), p.stat().st_size, get_change_time(p, p.stat())) for p in files]

    def hash_contents() -> str:
        digests = []
        for path in files:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        return cache.make_key(digests)

    return cache.get_or_compute(cache.make_key(stats), hash_contents)


def _find_local_directory(name: str) -> Path | None:
    directory = Path(expand_user(name))
    if not directory.is_dir():
        return None
    if not any(path.suffix in _WEIGHT_SUFFIXES for path in directory.iterdir()):
        raise InputError(f"{name} contains no model weights: expected a .safetensors or .bin file.")
    return directory


def _find_snapshot(name: str) -> Path | None:
    """Return the model's directory in the Hub cache. Other libraries may have left it partial."""
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = Path(HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    main_ref = repository / "refs" / "main"
    if not main_ref.is_file():
        return None
    return repository / "snapshots" / main_ref.read_text().strip()


def _is_complete(snapshot: Path) -> bool:
    key = _get_file_list_key(snapshot)
    if file_list := cache.get_many([key]).get(key):
        return all((snapshot / file).exists() for file in json.loads(file_list))
    return layouts.is_probably_complete(snapshot)


def _get_file_list_key(snapshot: Path) -> str:
    return cache.make_key("files", snapshot.parent.parent.name, snapshot.name)


def _download(name: str, snapshot: Path | None) -> Path:
    """Download the missing config files and one format of the weights, but never code."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    limit_metadata_timeout()
    # A usable snapshot stays at its commit, because stored embeddings are keyed by it.
    revision = snapshot.name if snapshot and layouts.has_required_files(snapshot) else None
    files = _list_remote_files(name, revision)
    config_files = [file for file in files if file.endswith(layouts.CONFIG_SUFFIXES)]
    with _translate_errors(name, f"Downloading {name} failed", "run the command again"):
        paths = [hf_hub_download(name, file, revision=revision) for file in config_files]
        directory = Path(paths[0]).parent
        entries = layouts.find_weight_entries(files)
        cached_entries = [entry for entry in entries if layouts.has_weights(directory, entry)]
        weight_files = layouts.list_weight_files(directory, (cached_entries or entries)[0])
        if missing := [file for file in weight_files if not (directory / file).exists()]:
            urls = [hf_hub_url(name, file, revision=directory.name) for file in missing]
            size = sum(get_hf_file_metadata(url).size or 0 for url in urls)
            _logger.warning("Downloading %s (%s MB, first use only)", name, f"{size / 1e6:,.0f}")
        for file in missing:
            progress_bar = _create_progress_class(name)
            hf_hub_download(name, file, revision=directory.name, tqdm_class=progress_bar)
    cache.set_many(
        {_get_file_list_key(directory): json.dumps(config_files + weight_files).encode()}
    )
    return directory


def limit_metadata_timeout() -> None:
    """Cap HF_HUB_ETAG_TIMEOUT, which some mirrors set so high that `epoll` rejects it."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)


def _create_progress_class(name: str) -> Any:
    """Return the Hub's progress bar, extended to log each percent at DEBUG level for servers."""
    from huggingface_hub.utils.tqdm import tqdm

    class LoggingProgressBar(tqdm):
        byte_count = 0.0  # A disabled bar does not count.
        percent = 0

        def update(self, n: float | None = 1) -> Any:
            self.byte_count += n or 0
            if self.total and (percent := int(100 * self.byte_count / self.total)) > self.percent:
                self.percent = percent
                _logger.debug("Downloading %s: %d%% of %.0f MB", name, percent, self.total / 1e6)
            return super().update(n)

    return LoggingProgressBar


def _list_remote_files(name: str, revision: str | None) -> list[str]:
    from huggingface_hub import HfApi

    problem = f'"{name}" is not fully downloaded and Hugging Face cannot be reached'
    with _translate_errors(name, problem, "connect once, or name a directory"):
        model = HfApi().model_info(name, revision=revision, timeout=30)
        if model.gated:  # Listing its files succeeds even without access.
            HfApi().auth_check(name)
    files = [file.rfilename for file in model.siblings or [] if "/" not in file.rfilename]
    if not layouts.find_weight_entries(files):
        raise InputError(
            f'"{name}" has no weights for transformers, peft or open_clip: choose another model.'
        )
    return files


@contextmanager
def _translate_errors(name: str, problem: str, remedy: str) -> Iterator[None]:
    """Convert Hub errors to `CvrError`. `problem` and `remedy` describe an unrecognized one."""
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError

    try:
        yield
    except GatedRepoError as error:
        raise InputError(
            f'"{name}" is gated: accept its terms on Hugging Face, and set HF_TOKEN to your token.'
        ) from error
    except Exception as error:  # The HTTP client's errors share no base class with the Hub's.
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        if status in (401, 403, 404) or isinstance(error, HFValidationError):
            raise InputError(
                f'"{name}" is neither a folder nor a model that Hugging Face will serve:'
                " check the spelling, or set HF_TOKEN if it is private."
            ) from error
        raise FatalError(f"{problem} ({summarize_error(error)}): {remedy}.") from error
