"""Apply corrections to a label list that may differ from the one that they were made for."""

from collections.abc import Sequence
from functools import cache

from cvr_llm.classification.labels import get_label_key, get_label_keys
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.storage.corrections import Correction


class CorrectionResolver:
    """Maps corrections to indices of `labels`.

    Args:
        labels: The label list of the current run.
        settings: Its settings, of which `tags` and `allow_none` are used.
    """

    def __init__(self, labels: Sequence[str], settings: ClassificationSettings) -> None:
        self._index_by_key = {get_label_key(label): index for index, label in enumerate(labels)}
        self._settings = settings
        self._get_indices = cache(self._find_indices)

    def is_relevant(self, correction: Correction) -> bool:
        """Return whether `correction` assigns or rejects any of the current labels."""
        return bool(self._get_indices(correction.labels) or self._get_rejected_indices(correction))

    def matches_label_list(self, correction: Correction) -> bool:
        """Return whether `correction` has the current mode and mostly current candidate labels."""
        candidates = correction.candidate_labels or correction.labels
        is_majority = 2 * len(self._get_indices(candidates)) > len(candidates)
        return correction.are_tags == self._settings.tags and is_majority

    def resolve_labels(
        self, corrections: Sequence[Correction], predicted_index: int | None = None
    ) -> dict[int, bool]:
        """Combine the corrections of one file.

        Args:
            corrections: The file's corrections, oldest first.
            predicted_index: The label that the encoder predicts for the file.

        Returns:
            Whether each label applies, by index, for the labels that the corrections decide.
            The index `len(labels)` means "none of these".
        """
        if self._settings.tags:
            decisions: dict[int, bool] = {}
            for correction in corrections:
                decisions |= dict.fromkeys(self._get_rejected_indices(correction), False)
                decisions |= dict.fromkeys(self._get_indices(correction.labels), True)
            return decisions
        single_label = [correction for correction in corrections if not correction.are_tags]
        single_label.sort(key=self._has_priority)  # stable, so the newest stays last
        for correction in reversed(single_label):
            if indices := self._get_indices(correction.labels):
                return {indices[0]: True}
            if not correction.labels and self._rejects_prediction(correction, predicted_index):
                return {len(self._index_by_key): True}
        return {}

    def _has_priority(self, correction: Correction) -> bool:
        """Prefer corrections made for the current list, since lists can share a label ("other")."""
        return not correction.candidate_labels or self.matches_label_list(correction)

    def _get_rejected_indices(self, correction: Correction) -> list[int]:
        """Return the labels that tags or "none of these" reject, unless they assign them too."""
        if correction.labels and not correction.are_tags:
            return []
        if correction.candidate_labels:
            return self._get_indices(correction.candidate_labels)
        is_related = self._get_indices(correction.labels) or not correction.labels
        return list(self._index_by_key.values()) if is_related else []

    def _rejects_prediction(self, correction: Correction, predicted_index: int | None) -> bool:
        """Return whether a "none of these" applies. It does not reject labels added since."""
        label_count = len(self._index_by_key)
        if not correction.candidate_labels:
            return self._settings.allow_none or label_count == 1
        rejected_indices = self._get_indices(correction.candidate_labels)
        return predicted_index in rejected_indices or len(rejected_indices) == label_count

    def _find_indices(self, labels: tuple[str, ...]) -> list[int]:
        keys = map(get_label_key, labels)
        return [self._index_by_key[key] for key in keys if key in self._index_by_key]


def supersedes(new: Correction, old: Correction) -> bool:
    """Return whether `new` replaces `old`, a correction of the same file.

    Corrections for unrelated label lists coexist: a file can be both "dog" and "outdoors".
    """
    if new.are_tags != old.are_tags:
        return False
    if _has_unlisted_label(new) and not _has_unlisted_label(old):  # Older releases stored these.
        return False
    new_candidates = get_label_keys(new.candidate_labels)
    old_candidates = get_label_keys(old.candidate_labels)
    if new_candidates == old_candidates:
        return True
    decided_keys = get_label_keys(new.candidate_labels + new.labels)
    if new.are_tags:
        return get_label_keys(old.candidate_labels + old.labels) <= decided_keys
    min_count = min(len(new_candidates), len(old_candidates))
    if min_count and 2 * len(new_candidates & old_candidates) <= min_count:
        return False  # The lists share at most half of the shorter one.
    was_candidate = not get_label_keys(new.labels).isdisjoint(old_candidates)
    return was_candidate or get_label_keys(old.labels or old.candidate_labels) <= decided_keys


def _has_unlisted_label(correction: Correction) -> bool:
    if correction.are_tags or not correction.candidate_labels:
        return False
    return not get_label_keys(correction.labels) <= get_label_keys(correction.candidate_labels)
