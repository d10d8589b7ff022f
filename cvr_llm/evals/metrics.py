"""Metrics for questions: how an answer is graded, and which questions a metric covers."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from math import comb, prod
from statistics import fmean

from cvr_llm.evals.datasets.splitting import group_items
from cvr_llm.evals.log import ResultsById, SampleResult
from cvr_llm.evals.statistics import Scores
from cvr_llm.storage.items import Item

_MAX_EXTRA_WORDS = 30  # A longer answer could contain a reference by chance.


def compute_jaccard(predicted: Iterable[int], target: Iterable[int]) -> float:
    """Return the intersection over union of two sets of indices, or 0 if `predicted` is empty."""
    a, b = set(predicted), set(target)
    return len(a & b) / len(a | b) if a else 0.0


def compute_expected_jaccard(n: int, k: int) -> float:
    """Return the expected Jaccard index of a random `k` of `n` candidates with `k` targets."""
    # The size of the intersection, `i`, is hypergeometric.
    total = sum(comb(k, i) * comb(n - k, k - i) * i / (2 * k - i) for i in range(k + 1))
    return total / comb(n, k)


def contains_reference(answer: str, references: Iterable[str]) -> bool:
    """Return whether `answer` has one of `references` as whole words, and at most 30 more words."""
    answer_words = _split_words(answer)
    for words in map(_split_words, references):
        is_contained = f" {' '.join(words)} " in f" {' '.join(answer_words)} "
        if words and is_contained and len(answer_words) <= len(words) + _MAX_EXTRA_WORDS:
            return True
    return False


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


@dataclass(frozen=True)
class Grader:
    """Grades one result in 0..1. `chance` is the expected grade of a uniform random choice.

    A grader without `chance` is for open questions.
    """

    grade: Callable[[Item, SampleResult], float]
    chance: Callable[[Item], float] | None = None


EXACT_CHOICE = Grader(
    grade=lambda item, result: compute_jaccard(result.choice or [], item.answer or []) == 1,
    chance=lambda item: 1 / comb(item.candidate_count, item.pick or 1),
)
JACCARD = Grader(
    grade=lambda item, result: compute_jaccard(result.choice or [], item.answer or []),
    chance=lambda item: compute_expected_jaccard(item.candidate_count, item.pick or 1),
)
TEXT_MATCH = Grader(lambda item, result: contains_reference(result.answer or "", item.references))
MODEL_GRADED = Grader(lambda item, result: bool(result.accepted))


@dataclass(frozen=True)
class Metric:
    """The mean grade of the questions that match `tags` and `skill`."""

    name: str
    grader: Grader = EXACT_CHOICE
    tags: Mapping[str, str] = field(default_factory=dict)
    skill: str | None = None
    by_group: bool = False  # Score each group as one unit: the product of its questions' grades.

    def applies_to(self, item: Item) -> bool:
        """Return whether `item` counts towards this metric."""
        return (
            item.is_open == (self.grader.chance is None)
            and self.skill in (None, item.skill)
            and self.tags.items() <= item.tags.items()
        )

    def compute_scores(self, items: Iterable[Item], results: ResultsById) -> Scores:
        """Grade every unit of `items` whose questions are all in `results`."""
        items = filter(self.applies_to, items)
        units = group_items(items) if self.by_group else {item.id: [item] for item in items}
        values, clusters, chances = {}, {}, []
        for unit, members in units.items():
            if all(item.id in results for item in members):
                grades = [self.grader.grade(item, results[item.id]) for item in members]
                values[unit] = float(prod(grades))
                images = {image for item in members for image in item.visual_inputs}
                clusters[unit] = "\n".join(sorted(images))
                if self.grader.chance:
                    chances.append(prod(map(self.grader.chance, members)))
        return Scores(values, clusters, fmean(chances) if chances else None)


def create_accuracy_metrics(tag: str, items: Iterable[Item]) -> list[Metric]:
    """Return a metric named "accuracy/<value>" for each value of `tag` in `items`."""
    values = sorted({item.tags[tag] for item in items if tag in item.tags})
    return [Metric(f"accuracy/{value.lower()}", tags={tag: value}) for value in values]
