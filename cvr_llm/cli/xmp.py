"""The `--xmp` option that `cvr classify` and `cvr ask --each` share."""

from pathlib import Path
from typing import TYPE_CHECKING

from cvr_llm.cli.console import format_count, print_stderr
from cvr_llm.cli.input_paths import resolve_sample
from cvr_llm.errors import InputError

if TYPE_CHECKING:
    from cvr_llm.storage.xmp.sidecars import SidecarWriter


def reject_samples(paths: list[str]) -> None:
    """Raise `InputError` if a sidecar would be written into scikit-image's installation."""
    sample_directory = Path(resolve_sample("sample:cat")).parent
    if sample := next((path for path in paths if Path(path).parent == sample_directory), None):
        raise InputError(f"--xmp would write beside the sample {sample}: use a copy of it.")


def print_sidecar_summary(writer: SidecarWriter) -> None:
    """Print each error, and a line such as "3 sidecars written." to stderr."""
    for path, error in writer.errors.items():
        print_stderr(f"{path}: {error}")
    parts = [f"{format_count(writer.written_count, 'sidecar')} written"]
    if writer.user_caption_paths:
        parts.append(f"{format_count(len(writer.user_caption_paths), 'existing caption')} kept")
    if writer.errors:
        parts.append(f"{format_count(len(writer.errors), 'file')} skipped")
    print_stderr(f"{', '.join(parts)}.")
