"""Configuration from environment variables: directories, hardware, endpoints and server guards.

A graph's input and settings cannot change any of it, so a server's clients cannot either.
"""

import ctypes
import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, get_args
from urllib.parse import urlsplit

import platformdirs

from cvr_llm.errors import InputError
from cvr_llm.paths import expand_user

Role = Literal["reasoner", "captioner", "viewer"]

DEFAULT_MODELS = {
    "reasoner": "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "captioner": "hf:HuggingFaceTB/SmolVLM-500M-Instruct",
    "viewer": "hf:HuggingFaceTB/SmolVLM-500M-Instruct",
    "clip": "timm/ViT-B-16-SigLIP2",
}
PAPER_CLIP = "timm/vit_base_patch32_clip_224.openai"  # Used by GPT4Vis and by older exemplar pools.
OPENAI_URL = "https://api.openai.com/v1"


def get_cache_directory() -> Path:
    """Return the directory for files that can be recomputed."""
    return _create_private(
        _get_home_subdirectory("cache") or platformdirs.user_cache_path("cvr-llm")
    )


def get_data_directory() -> Path:
    """Return the directory for exemplars, corrections, label descriptions and uploads."""
    return _create_private(_get_home_subdirectory("data") or platformdirs.user_data_path("cvr-llm"))


def get_converted_models_directory() -> Path:
    """Return the directory for ONNX exports of downloaded models."""
    return get_cache_directory() / "converted"


def get_uploads_directory() -> Path:
    """Return the directory for images that were passed as bytes, each named by its SHA-256."""
    return get_data_directory() / "pictures"


def _get_home_subdirectory(name: str) -> Path | None:
    home = os.environ.get("CVR_HOME")
    return Path(expand_user(home)).absolute() / name if home else None


@cache
def _create_private(directory: Path) -> Path:
    """Create `directory` with mode 0700, or give an existing one that mode."""
    with suppress(OSError):  # The first write reports the cause.
        directory.mkdir(0o700, parents=True, exist_ok=True)
        directory.chmod(0o700)
    return directory


def get_device_name() -> str:
    """Return the torch device for local models, without importing torch, which takes seconds."""
    if device_name := os.environ.get("CVR_DEVICE"):
        return device_name
    if platform.system() == "Darwin" and platform.machine() == "arm64":
        return "mps"
    return "cuda" if _is_cuda_available() else "cpu"


@cache
def _is_cuda_available() -> bool:
    """Return whether torch was built for CUDA, and a compatible driver has a visible GPU."""
    required_major_version = _read_torch_cuda_major_version()
    if required_major_version is None:
        return False
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    version = ctypes.c_int()  # 1000 * major + 10 * minor
    driver.cuDriverGetVersion(ctypes.byref(version))
    # cuInit returns an error code if no GPU is visible.
    return version.value // 1000 >= required_major_version and driver.cuInit(0) == 0


def _read_torch_cuda_major_version() -> int | None:
    """Return the CUDA major version in torch/version.py, or None for a CPU-only build."""
    spec = find_spec("torch")
    if not (spec and spec.origin):
        return None
    source = Path(spec.origin).with_name("version.py").read_text()
    match = re.search(r"""^cuda\b.*= ['"](\d+)""", source, re.MULTILINE)
    return int(match[1]) if match else None


def get_cpu_count() -> int:
    """Return the number of logical CPUs that this process may use."""
    return os.process_cpu_count() or 1


def get_thread_count() -> int:
    """Return the intra-op thread count of a model: OMP_NUM_THREADS, or else every CPU."""
    value = os.environ.get("OMP_NUM_THREADS", "")
    return int(value) if value.isdecimal() and int(value) > 0 else get_cpu_count()


def get_concurrency() -> int:
    """Return the maximum number of concurrent items, and of concurrent requests per endpoint."""
    return max(1, int(get_env_number("CVR_CONCURRENCY", 16)))


class SharedModelName(str):
    """A model name that a role took from the `model` setting or from CVR_MODEL.

    The type selects the CVR_MODEL_* endpoint wherever the name is passed, Ray workers included.
    """


def get_default_model(role: str) -> str:
    """Return CVR_<ROLE>, or else CVR_MODEL for a chat role, or else `DEFAULT_MODELS[role]`."""
    if role == "clip" and os.environ.get("CVR_MATCHER"):
        raise InputError("CVR_MATCHER was removed: unset it, and set CVR_CLIP instead.")
    shared_model = role in get_args(Role) and SharedModelName(os.environ.get("CVR_MODEL", ""))
    return os.environ.get(f"CVR_{role.upper()}") or shared_model or DEFAULT_MODELS[role]


def get_env_number(name: str, default: float) -> float:
    """Parse the variable `name` as a finite, non-negative number, or raise `InputError`."""
    text = os.environ.get(name) or str(default)
    with suppress(ValueError):
        if 0 <= (value := float(text)) < float("inf"):
            return value
    raise InputError(f'{name} is "{text}": expected a non-negative number, such as {default}.')


def get_env_list(name: str, separator: str = ",") -> list[str]:
    """Split the variable `name` at `separator`, omitting blank entries."""
    return [part.strip() for part in os.environ.get(name, "").split(separator) if part.strip()]


@dataclass(frozen=True)
class EndpointConfig:
    """The base URL and credentials of a named remote model.

    Attributes:
        url: The base URL. Empty for the default of a provider other than "openai".
        api_key: The key, or "".
        api_key_variable: The environment variable to name in an authentication error.
        provider: The prefix of the model's name.
        has_custom_url: Whether `url` is from a CVR_* variable, and not from the provider's own.
    """

    url: str
    api_key: str = field(repr=False)
    api_key_variable: str
    provider: str = "openai"
    has_custom_url: bool = False

    @property
    def host(self) -> str:
        """The host and port. Safe to display, unlike `url`, which may contain credentials."""
        return (urlsplit(self.url).netloc or self.url).rpartition("@")[2] or self.provider


def get_endpoint_url(role: Role, model: str = "openai:") -> str:
    """Return the base URL of `model` in `role`. Unlike `get_endpoint_config`, it needs no key."""
    return _resolve_endpoint(role, model).url


def get_endpoint_config(role: Role, model: str = "openai:") -> EndpointConfig:
    """Return the endpoint of `model`, a "PROVIDER:NAME" setting, in `role`.

    Raises:
        InputError: The endpoint defaults to OpenAI's, and no API key is set.
    """
    endpoint = _resolve_endpoint(role, model)
    if endpoint.url == OPENAI_URL and not (endpoint.api_key or endpoint.has_custom_url):
        prefix = "CVR_MODEL" if _is_shared_model(model) else f"CVR_{role.upper()}"
        raise InputError(
            f"The {role} is a remote model but there is no API key: set OPENAI_API_KEY,"
            f" or set {prefix}_BASE_URL to your own server."
        )
    return endpoint


def _resolve_endpoint(role: Role, model: str) -> EndpointConfig:
    """Take the URL and the key from one pair of variables, so that no key reaches another URL."""
    provider = model.partition(":")[0]
    prefixes = [f"CVR_{role.upper()}"]
    if _is_shared_model(model):
        is_for_other_model = (os.environ.get(prefixes[0]) or model) != model
        prefixes = ["CVR_MODEL"] if is_for_other_model else [*prefixes, "CVR_MODEL"]
    default = _get_provider_endpoint(provider)
    for prefix in prefixes:
        url = os.environ.get(f"{prefix}_BASE_URL", "").rstrip("/")
        key = os.environ.get(f"{prefix}_API_KEY", "").strip()
        if (url or key) and _is_meant_for_provider(prefix, provider, has_url=bool(url)):
            return EndpointConfig(url or default.url, key, f"{prefix}_API_KEY", provider, bool(url))
    return default


def _is_shared_model(model: str) -> bool:
    return isinstance(model, SharedModelName) or model == os.environ.get("CVR_MODEL")


def _is_meant_for_provider(prefix: str, provider: str, *, has_url: bool) -> bool:
    """Return whether `prefix`_BASE_URL and `prefix`_API_KEY apply to a model of `provider`."""
    configured_provider = os.environ.get(prefix, "").partition(":")[0]
    if configured_provider not in ("", "hf"):
        return provider == configured_provider
    # A key without a URL goes to the provider's host, which a server's client must not select.
    return has_url or provider == "openai" or (prefix == "CVR_MODEL" and not is_server_mode())


def _get_provider_endpoint(provider: str) -> EndpointConfig:
    """Return the endpoint in the provider's own variables, such as OPENAI_* or OLLAMA_HOST."""
    if provider == "openai":
        key_variable, url = "OPENAI_API_KEY", os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
    else:
        # The provider's package reads these itself. Here they are for cache keys and messages.
        stem = re.sub(r"_genai$|(?<=mistral)ai$", "", provider).upper()
        key_variable, url_pattern = f"{stem}_API_KEY", rf"{stem}_\w*(URL|HOST|BASE|ENDPOINT)"
        urls = (os.environ[name] for name in sorted(os.environ) if re.fullmatch(url_pattern, name))
        url = next(filter(None, urls), "")
    key = os.environ.get(key_variable, "").strip()
    return EndpointConfig(url.rstrip("/"), key, key_variable, provider)


def is_server_mode() -> bool:
    """Return whether graph inputs come from untrusted clients, so that the guards below apply.

    LangGraph's server sets LANGSMITH_LANGGRAPH_API_VARIANT, which covers any langgraph.json. That
    variable is undocumented, so `cvr studio` and `cvr_llm.cli.guard` also set CVR_SERVER_MODE.
    """
    return "CVR_SERVER_MODE" in os.environ or "LANGSMITH_LANGGRAPH_API_VARIANT" in os.environ


def is_readable(path: str | Path) -> bool:
    """Return whether `path` may be read: in server mode, only uploads and CVR_ALLOWED_DIRS."""
    if not is_server_mode():
        return True
    real_path = Path(os.path.realpath(path))
    is_sha256 = re.fullmatch("[0-9a-f]{64}", real_path.name)
    if is_sha256 and real_path.parent == get_uploads_directory().resolve():
        return True  # Only a client that has the content can know its hash.
    return any(map(real_path.is_relative_to, get_allowed_directories()))


def get_allowed_directories() -> list[Path]:
    """Return the entries of CVR_ALLOWED_DIRS as absolute paths, with symbolic links resolved."""
    entries = get_env_list("CVR_ALLOWED_DIRS", os.pathsep)
    return [Path(expand_user(entry)).resolve() for entry in entries]


def check_readable(path: str | Path) -> None:
    """Raise `InputError` unless `is_readable(path)`."""
    if not is_readable(path):
        hint = "its operator can add a directory to CVR_ALLOWED_DIRS"
        if not Path(expand_user(path)).is_absolute():  # Relative to the server, not the client.
            hint = f"use an absolute path, or {hint}"
        raise InputError(f"This server may not read {path}: {hint}.")


def check_not_server_mode(restriction: str) -> None:
    """Raise `InputError` in server mode. `restriction` is a phrase such as "writes no files"."""
    if is_server_mode():
        raise InputError(f"A server {restriction}: use the cvr command instead.")


def check_model_allowed(model: str) -> None:
    """In server mode, raise `InputError` unless `model` is a default or in CVR_ALLOWED_MODELS."""
    if not is_server_mode():
        return
    default_models = [*map(get_default_model, DEFAULT_MODELS), PAPER_CLIP]
    default_models += get_env_list("CVR_MODEL")
    if model not in default_models + get_env_list("CVR_ALLOWED_MODELS"):
        raise InputError(
            f'This server may not use "{model}": its operator can add it to CVR_ALLOWED_MODELS.'
        )
