"""The handlers of the review page's HTTP requests. `server.py` maps routes to them."""

import base64
import tempfile
import threading
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from cvr_llm.classification.schemas import NONE_OF_THESE
from cvr_llm.errors import MediaError
from cvr_llm.media.lazy_image import encode_jpeg
from cvr_llm.servers.cards import build_file_card
from cvr_llm.servers.html_page import render_page
from cvr_llm.servers.reports.document_pages import has_paged_format
from cvr_llm.servers.review import listing
from cvr_llm.servers.review.export import export_files
from cvr_llm.servers.review.session import ReviewSession
from cvr_llm.servers.thumbnails import build_contact_sheet
from cvr_llm.storage.file_names import UnusedPathFinder
from cvr_llm.storage.sorted_directory.sorting import check_sort_destination

_MAX_IMAGE_SIDES = {"small": 400, "large": 2048}
_MAX_LISTED_FAILURES = 100


@dataclass(frozen=True)
class ReviewApi:
    """Converts between the page's JSON and a `ReviewSession`.

    The parameter names of its methods are request keys. A request identifies a file by its content
    hash, so it can never name a path.
    """

    session: ReviewSession
    output_directory: Path  # for `export_tree`
    link: bool = False  # whether `export_tree` creates links instead of copies
    lock: threading.Lock = field(default_factory=threading.Lock)  # guards `session`

    def get_page(self) -> bytes:
        """Return the HTML of the review page."""
        data = {
            "tags": self.session.settings.tags,
            "none": NONE_OF_THESE,
            "folder": str(self.output_directory.absolute()),
            "link": self.link,
            "hasEditedLabels": self.session.labels != self.session.original_labels,
        }
        return render_page("review", "cvr review", data)

    def get_revision(self) -> int:
        """Return a counter that changes whenever the page needs to refresh."""
        self.session.sync_corrections()
        return self.session.revision

    def list_files(
        self,
        limit: PositiveInt,
        order: listing.SortOrder = "teaching",
        label: str | None = None,
        search: str | None = None,
        decided: bool | None = None,
    ) -> dict[str, Any]:
        """Return the cards of the first `limit` matching files. See `listing.list_files`."""
        self.session.sync_corrections()
        rows, total, hit_count = listing.list_files(
            self.session, order, label, search, decided, limit
        )
        cards = [self._build_card(row) | {"hit": row.get("hit")} for row in rows]
        return {"total": total, "hitCount": hit_count, "files": cards}

    def get_state(self, hashes: list[str]) -> dict[str, Any]:
        """Return the counts, the undo state, and the cards of the `hashes` under review."""
        history = self.session.history
        return {
            "revision": self.session.revision,
            "canUndo": bool(history),
            "undoDescription": history[-1].description if history else None,
            "unlistedLabels": list(listing.count_unlisted_labels(self.session).items()),
            "failures": list(islice(self.session.failures.items(), _MAX_LISTED_FAILURES)),
            "counts": listing.count_files(self.session),
            "files": list(map(self._build_card, listing.get_rows(self.session, hashes))),
        }

    def get_image(self, size: Literal["small", "large"], file_hash: str) -> bytes:
        """Return a JPEG of the file: one frame if "small", all sampled frames if "large".

        Raises:
            MediaError: The file was replaced or deleted, or is not under review.
        """
        with self.lock:  # Decoding runs in parallel, outside it.
            if errors := self.session.check_content([file_hash]):
                raise MediaError(errors[file_hash])
            path = self.session.paths[file_hash]
        index = self.session.settings.index
        if size == "small":
            index = replace(index, frame_sampler=replace(index.frame_sampler, video_frames=1))
        max_side = _MAX_IMAGE_SIDES[size]
        frames = index.get_lazy_image(path, file_hash).load_frames(max_side // 2)
        return encode_jpeg(build_contact_sheet(frames, max_side), max_side, quality=85)

    def export_table(self, suffix: Literal["csv", "jsonl", "parquet"]) -> dict[str, Any]:
        """Return the table in base64, and an error for each file that changed on disk."""
        with tempfile.TemporaryDirectory() as temp_directory:
            path = Path(temp_directory, f"labels.{suffix}")
            errors = export_files(self.session, out=str(path))
            return {"content": base64.b64encode(path.read_bytes()).decode(), "skipped": errors}

    def export_tree(self) -> dict[str, Any]:
        """Sort the files into a subdirectory of `output_directory` for each label."""
        directory = str(self.output_directory)
        return {"skipped": export_files(self.session, sort_into=directory, link=self.link)}

    def _build_card(self, row: dict[str, Any]) -> dict[str, Any]:
        card = build_file_card(row).to_dict() | {
            "id": row["hash"],
            "picture": f"pictures/small/{row['hash']}",
            "largePicture": f"pictures/large/{row['hash']}",
        }
        if has_paged_format(row["path"]):
            page_count = self.session.settings.frames
            notice = f"Of a longer document, the encoder and this view have {page_count} pages."
            card["document"] = {"pages": [], "notice": notice}
        return card


def choose_output_directory(paths: list[str], requested: Path | None) -> Path:
    """Return the directory into which the page may sort the files.

    Args:
        paths: The files and directories under review.
        requested: The value of `--sort-into`. The default is an unused name such as "reviewed".
    """
    if requested is None:
        return UnusedPathFinder().find_unused_path(Path("reviewed"))
    check_sort_destination(requested, paths)
    return requested
