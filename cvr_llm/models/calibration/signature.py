"""Identifies a local chat model by its weights, so that a copy under any name is recognized."""

import hashlib
import json
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from cvr_llm.models import hub
from cvr_llm.models.spec import parse_model_spec
from cvr_llm.storage.cache import get_or_compute, make_key

_SAMPLE_BYTES = 256  # per tensor
_MAX_HEADER_BYTES = 100_000_000  # the limit of the safetensors format


def get_model_signature(model: object) -> str | None:
    """Return the weights signature for a chat model setting, or None if the model is remote."""
    spec = parse_model_spec(model)
    return _get_cached_signature(spec.name) if spec and spec.provider == "hf" else None


def compute_signature(directory: Path) -> str:
    """Hash the start of every tensor in the safetensors files of `directory`.

    The result changes with fine-tuning, but not with file names, sharding or metadata.
    """
    samples: dict[str, str] = {}
    for path in directory.glob("*.safetensors"):
        with suppress(ValueError):  # Loading the model reports a corrupt file.
            samples |= _sample_tensors(path)
    return make_key(samples or hub.compute_fingerprint(directory))[:12]


@cache
def _get_cached_signature(name: str) -> str:
    directory = hub.fetch_model(name)
    key = make_key("weights_signature", _SAMPLE_BYTES, hub.compute_fingerprint(directory))
    return get_or_compute(key, partial(compute_signature, directory))


def _sample_tensors(path: Path) -> dict[str, str]:
    """Return a hash per tensor name. The safetensors library needs torch to read bfloat16."""
    samples = {}
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(header_size, _MAX_HEADER_BYTES)))
        header.pop("__metadata__", None)
        for name, tensor in header.items():
            start, end = tensor["data_offsets"]
            file.seek(8 + header_size + start)
            samples[name] = hashlib.sha256(file.read(min(end - start, _SAMPLE_BYTES))).hexdigest()
    return samples
