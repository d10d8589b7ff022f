"""Choose the sidecars of each media file, and update them.

digiKam and darktable use `photo.jpg.xmp`, Lightroom uses the short name `photo.xmp` for RAW files,
and immich reads either, preferring the first.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cvr_llm.errors import CvrError, InputError
from cvr_llm.media.companions import get_group_stem, group_by_stem
from cvr_llm.media.files import MEDIA_SUFFIXES, get_suffix
from cvr_llm.media.image.reader import RAW_SUFFIXES
from cvr_llm.storage import file_hashes
from cvr_llm.storage.atomic import check_writable
from cvr_llm.storage.overwrite_guard import write_edited_content
from cvr_llm.storage.xmp import fields
from cvr_llm.storage.xmp.embedded import read_embedded_values
from cvr_llm.storage.xmp.packet import XmpPacket

_PROPRIETARY_RAW_SUFFIXES = RAW_SUFFIXES - {".dng"}


@dataclass
class SidecarWriter:
    """Updates the sidecars of one run. A file that fails does not stop the others.

    Attributes:
        written_count: The number of sidecars created or changed.
        user_caption_paths: The media files that keep the user's caption.
        errors: By the path of a media file, why a sidecar was not updated.
    """

    written_count: int = 0
    user_caption_paths: set[str] = field(default_factory=set)
    errors: dict[str, str] = field(default_factory=dict)
    _written_directories: set[Path] = field(default_factory=set)
    _listings: dict[Path, defaultdict[str, set[str]]] = field(default_factory=dict)

    def update_file(
        self,
        path: str,
        content_hash: str,
        *,
        keywords: Sequence[str] | None = None,
        caption: str | None = None,
    ) -> None:
        """Replace the generated keywords or caption of the media file `path`.

        Args:
            path: The media file, which is never modified.
            content_hash: Of the content that the keywords or the caption describe.
            keywords: None keeps the generated keywords, and an empty list removes them.
            caption: None keeps the generated caption, and an empty string removes it.
        """
        try:
            if file_hashes.hash_file(path) != content_hash:
                raise InputError("The file was replaced after the model read it.")
            if Path(path).is_dir():
                raise InputError("A directory of frames cannot have a sidecar.")
            inherited = read_embedded_values(Path(path))
            sidecars, shared_sidecar = self._select_sidecars(Path(path))
            if shared_sidecar:
                with _name_errors(shared_sidecar):
                    inherited |= fields.read_user_values(XmpPacket(_read_sidecar(shared_sidecar)))
            for sidecar in sidecars:
                with _name_errors(sidecar):
                    original = _read_sidecar(sidecar) if os.path.lexists(sidecar) else None
                    packet = (
                        fields.create_packet(inherited) if original is None else XmpPacket(original)
                    )
                    unedited = packet.to_bytes()
                    if keywords is not None:
                        fields.set_keywords(packet, keywords, inherited)
                    if caption is not None and not fields.set_caption(packet, caption, inherited):
                        self.user_caption_paths.add(path)
                    if (edited := packet.to_bytes()) != unedited:
                        self._write_sidecar(sidecar, original, edited)
        except (CvrError, OSError) as error:
            self.errors[path] = str(error)

    def _write_sidecar(self, path: Path, original: bytes | None, edited: bytes) -> None:
        check_writable(path, ".xmp")
        # Listing the directory for every sidecar would take quadratic time.
        is_first = path.parent not in self._written_directories
        write_edited_content(path, original, edited, remove_stale_files=is_first)
        self._written_directories.add(path.parent)
        self.written_count += 1

    def _select_sidecars(self, path: Path) -> tuple[list[Path], Path | None]:
        """Return the sidecars to update, and an existing short one that `path` only shares."""
        if path.parent not in self._listings:
            self._listings[path.parent] = group_by_stem(os.listdir(path.parent))  # noqa: PTH208
        names = sorted(self._listings[path.parent][get_group_stem(path.name).casefold()])
        existing = {name[:-4]: path.with_name(name) for name in names if get_suffix(name) == ".xmp"}
        long_path = existing.get(path.name, path.with_name(f"{path.name}.xmp"))
        short_path = existing.get(path.stem, path.with_suffix(".xmp"))
        has_short = path.stem in existing
        if _find_short_name_owner(names, path.stem) != path.name:
            return [long_path], short_path if has_short else None
        if has_short and path.name not in existing:  # A new long name would hide it from immich.
            return [short_path], None
        needs_short = has_short or get_suffix(path.name) in _PROPRIETARY_RAW_SUFFIXES
        return [long_path, short_path] if needs_short else [long_path], None


def _find_short_name_owner(names: Sequence[str], stem: str) -> str | None:
    """Return the one of `names` that `stem`.xmp describes: in a RAW+JPEG pair, the RAW file."""
    for suffixes in (_PROPRIETARY_RAW_SUFFIXES, RAW_SUFFIXES, MEDIA_SUFFIXES):
        owners = [
            name for name in names if get_suffix(name) in suffixes and Path(name).stem == stem
        ]
        if owners:
            return owners[0] if len(owners) == 1 else None
    return None


def _read_sidecar(path: Path) -> bytes:
    if not path.is_file():  # Reading a named pipe would block.
        raise InputError("Expected a regular file.")
    return path.read_bytes()


@contextmanager
def _name_errors(sidecar: Path) -> Iterator[None]:
    """Add the name of `sidecar` to any error."""
    try:
        yield
    except (CvrError, OSError) as error:
        raise InputError(f"{sidecar.name} is left unchanged. {error}") from error
