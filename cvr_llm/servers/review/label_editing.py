"""Add, rename, merge and remove the labels of a review. Each edit is one step of its history."""

from collections.abc import Iterator
from contextlib import contextmanager

from cvr_llm.classification.few_shot.examples import find_example_files
from cvr_llm.classification.labels import get_label_key
from cvr_llm.errors import InputError
from cvr_llm.servers.review import label_lists
from cvr_llm.servers.review.history import Change
from cvr_llm.servers.review.label_lists import LabelList
from cvr_llm.servers.review.session import ReviewSession
from cvr_llm.storage import corrections


def add_label(session: ReviewSession, name: str) -> str:
    """Add a label, and return it as it is stored."""
    label = label_lists.normalize_label(name)
    with switch_labels(session, label_lists.append_label(session.label_list, label)) as previous:
        session.history.append(Change(f"the new label “{label}”", (), (), previous))
    return label


def rename_label(session: ReviewSession, label: str, name: str) -> str:
    """Rename `label`, or merge it into the label `name`, also in the decisions. Return the name."""
    others = label_lists.replace_label(session.label_list, label, None)
    new_label = label_lists.find_label(others, name) or label_lists.normalize_label(name)
    _replace_label(session, label, new_label, f"the renaming of “{label}” to “{new_label}”")
    return new_label


def remove_label(session: ReviewSession, label: str) -> int:
    """Remove `label`, also from the decisions on these files. Return how many had it."""
    return _replace_label(session, label, None, f"the removal of “{label}”")


@contextmanager
def switch_labels(session: ReviewSession, label_list: LabelList) -> Iterator[LabelList | None]:
    """Switch to `label_list`, and back on an error. Yield the previous list if it differs."""
    previous = session.label_list
    if list(label_list) == list(previous):
        yield None
        return
    session.load_labels(label_list)
    try:
        session.label_store.save(label_list)
        yield previous
    except Exception:
        session.load_labels(previous)
        session.label_store.save(previous)
        raise


def _replace_label(session: ReviewSession, label: str, name: str | None, description: str) -> int:
    if label not in session.labels:
        raise InputError(f'"{label}" is not a label: reload the page.')
    key = get_label_key(label)
    if key in map(get_label_key, find_example_files(session.request.examples, session.settings)):
        raise InputError(f'"{label}" is a subdirectory of --examples: change it there.')
    session.sync_corrections()
    edits = {
        correction: label_lists.relabel_correction(correction, label, name)
        for correction in corrections.read_corrections(session.hashes)
        if session.resolver.matches_label_list(correction)  # Another list may have this label too.
    }
    removed = [old for old, new in edits.items() if new != old]
    added = [new for old, new in edits.items() if new and new != old]
    label_list = label_lists.replace_label(session.label_list, label, name)
    with switch_labels(session, label_list) as previous:
        corrections.replace_corrections(removed, added)
    session.history.append(Change(description, added, removed, previous))
    session.monitor.record_write(added, removed)
    session.reload_corrections()
    return len({old.hash for old in removed if key in map(get_label_key, old.labels)})
