import shutil

import numpy as np
from safetensors.numpy import save_file

from cvr_llm.config import DEFAULT_MODELS
from cvr_llm.models import hub
from cvr_llm.models.calibration import profiles
from cvr_llm.models.calibration.signature import compute_signature


def test_signature_depends_only_on_weights(tmp_path):
    def save_shards(name, *shards):
        (tmp_path / name).mkdir()
        for index, shard in enumerate(shards):
            save_file(shard, tmp_path / name / f"{name}-{index}.safetensors", {"name": name})
        return compute_signature(tmp_path / name)

    first, second = {"first": np.arange(100.0)}, {"second": np.ones(3)}
    signature = save_shards("original", first | second)
    assert save_shards("sharded", second, first) == signature
    assert save_shards("tuned", first | {"second": np.zeros(3)}) != signature


def test_local_copy_keeps_calibration(tmp_path, monkeypatch):
    viewer = DEFAULT_MODELS["viewer"]
    snapshot = hub.fetch_model(viewer.removeprefix("hf:"))
    shutil.copy(snapshot / "config.json", tmp_path)
    (tmp_path / "model.safetensors").symlink_to(snapshot / "model.safetensors")
    monkeypatch.setattr(hub, "compute_fingerprint", str)  # Avoids hashing a gigabyte.
    for get_calibration in (
        profiles.get_agent_calibration,
        profiles.get_viewer_calibration,
        profiles.get_viewer_tag_coefficients,
    ):
        assert get_calibration(f"hf:{tmp_path}") == get_calibration(viewer)
        assert get_calibration(viewer) != get_calibration("openai:any")
