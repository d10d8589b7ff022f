"""Read the rows of a Hugging Face Hub dataset, saving their images as files."""

from collections.abc import Iterator
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image

from cvr_llm.errors import FatalError, require_extra, summarize_error
from cvr_llm.evals.datasets.files import Row
from cvr_llm.models.hub import limit_metadata_timeout


def read_hub_rows(
    repo: str, split: str, image_directory: Path, config: str | None = None
) -> Iterator[Row]:
    """Yield the rows of a split, with each image replaced by its path in `image_directory`."""
    require_extra("datasets", "hub")
    import datasets

    limit_metadata_timeout()
    try:
        dataset = datasets.load_dataset(repo, config, split=split)
    except Exception as error:  # Gating, network and script errors have no common base class.
        if "scripts are no longer supported" in str(error):
            raise FatalError(
                f"The Hub's {repo} needs a loading script, which is never run: fetch its files with"
                f" `hf download {repo} --repo-type dataset --local-dir DIR`, unpack any archives,"
                " and pass --data DIR."
            ) from error
        raise FatalError(
            f"Cannot load {repo} from the Hub ({summarize_error(error)}). If it is gated, "
            "accept its terms and set HF_TOKEN; or download it and pass --data."
        ) from error
    # Arrow batches contain the encoded bytes, so no image is decoded or recompressed.
    for batch in dataset.with_format("arrow").iter(batch_size=16):
        for row in batch.to_pylist():
            yield {column: _extract_images(cell, image_directory) for column, cell in row.items()}


def _extract_images(cell: Any, directory: Path) -> Any:
    if isinstance(cell, list):
        return [_extract_images(entry, directory) for entry in cell]
    if isinstance(cell, dict) and cell.keys() == {"bytes", "path"}:
        return str(_save_image(cell["bytes"], directory)) if cell["bytes"] else cell["path"]
    return cell


def _save_image(content: bytes, directory: Path) -> Path:
    """Name the file by its hash, so that rows with the same image get the same path."""
    image_format = Image.open(BytesIO(content)).format
    path = directory / f"{sha256(content).hexdigest()[:24]}.{image_format}".lower()
    if not path.exists() or path.stat().st_size != len(content):  # A killed run may truncate it.
        directory.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return path
