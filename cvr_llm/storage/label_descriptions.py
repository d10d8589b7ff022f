"""Persistent storage of model-generated label descriptions. They are never evicted."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cvr_llm import config
from cvr_llm.errors import FatalError
from cvr_llm.storage.atomic import write_atomically
from cvr_llm.storage.cache import make_key

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class DescriptionStore:
    """The descriptions that one model generated for one domain, in a JSON file for each label.

    Attributes:
        model: The name of the model.
        domain: The subject of the images, as given in the prompt.
        endpoint: A hash of the endpoint's URL, which may contain a password. None if local.
    """

    model: str
    domain: str | None
    endpoint: str | None

    def read_descriptions(self, label: str) -> list[str]:
        """Return the stored descriptions of `label`, or an empty list."""
        return list(_read_record(self._get_path(label))["sentences"])

    def write_descriptions(self, label: str, descriptions: list[str]) -> None:
        """Replace the stored descriptions of `label`."""
        record = {"format": _FORMAT_VERSION, "label": label, "sentences": descriptions}
        with write_atomically(self._get_path(label)) as temp_path:
            temp_path.write_text(json.dumps(record | {"endpoint": self.endpoint}))

    def _get_path(self, label: str) -> Path:
        """Return the file of `label`, keyed by `endpoint` too if the default file has another."""
        directory = config.get_data_directory() / "sentences"
        key_parts = (self.model, label, self.domain)
        path = directory / f"{make_key(*key_parts)}.json"
        if _read_record(path).get("endpoint", self.endpoint) == self.endpoint:
            return path
        return directory / f"{make_key(*key_parts, self.endpoint)}.json"


def _read_record(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {"sentences": []}
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        record["sentences"]  # Raises unless the record has this key.
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FatalError(f"{path} cannot be read: delete it to generate it again.") from error
    return record
