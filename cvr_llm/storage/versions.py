"""Integer versions of the components whose outputs are cached.

Increment a version when its component would give a different output for the same input.
`tests/storage/test_versions.py` pins each version to a golden output.
"""

from typing import Literal

type Component = Literal[
    "answers",
    "chat_conversion",
    "detections",
    "local_replies",
    "ocr",
    "pixel_hashes",
    "remote_replies",
    "text_encoder",
    "timelines",
]

VERSIONS: dict[Component, int] = {
    "answers": 2,  # The answering logic. It is checked only when a run resumes.
    "chat_conversion": 1,
    "detections": 1,
    "local_replies": 1,
    "ocr": 2,
    "pixel_hashes": 1,
    "remote_replies": 1,
    "text_encoder": 1,
    "timelines": 2,
}

# The legacy cache keys of version 1, which keep existing entries valid.
_STORED_KEYS: dict[tuple[Component, int], str] = {
    ("detections", 1): "7995a800eb50389e5584a836df114b2cd388ae1f81aea05b2e5a84def01bce71",
    ("remote_replies", 1): "64850934877bed071b168f20be7cb490508cc031e54a94e93e431f5de89d3e2a",
}


def get_version_key(component: Component) -> str:
    """Return the string that stands for the current version of `component` in cache keys."""
    version = VERSIONS[component]
    return _STORED_KEYS.get((component, version), f"v{version}")
