"""Loads a local model's inference engine on first use, or in the background.

Does not import LangChain, so that loading can overlap that import.
"""

from functools import cached_property

from cvr_llm.models import compute, hub
from cvr_llm.models.engine.loader import Engine, has_cached_export, load_engine
from cvr_llm.storage import cache
from cvr_llm.storage.versions import get_version_key


class LazyEngine:
    """Holds one model's engine. Loading runs on the compute thread, so it happens only once.

    Args:
        name: A Hugging Face repository or a directory.
        exact: Whether to run in float32 without quantization.
    """

    def __init__(self, name: str, exact: bool) -> None:
        hub.check_available(name)
        self._name = name
        self._exact = exact
        self.engine: Engine | None = None

    @cached_property
    def cache_namespace(self) -> str:
        """A hash of everything but the prompt that determines the model's output."""
        version = get_version_key("local_replies")
        return cache.make_key(self._weights_hash, self._exact, compute.describe_runtime(), version)

    def get_engine(self) -> Engine:
        """Return the engine, and load it first if necessary."""
        return self.engine or compute.run_on_compute_thread(self._load_with_logging)

    def preload(self) -> None:
        """Start loading in the background, if that needs neither conversion nor torch."""
        if has_cached_export(self._weights_hash, self._exact):
            compute.EXECUTOR.submit(self._load)  # After a failure, `get_engine` retries and raises.

    @cached_property
    def _weights_hash(self) -> str:
        directory = hub.fetch_model(self._name)
        return cache.make_key(
            hub.compute_fingerprint(directory),
            hub.compute_fingerprint(hub.fetch_base_model(directory)),
        )

    def _load_with_logging(self) -> Engine:
        if self.engine:
            return self.engine
        with compute.report_model_load(self._name):
            return self._load()

    def _load(self) -> Engine:
        if self.engine is None:
            self.engine = load_engine(
                hub.fetch_model(self._name), self._weights_hash, self.cache_namespace, self._exact
            )
        return self.engine
