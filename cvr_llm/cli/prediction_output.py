"""Print the results of `cvr classify`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cvr_llm.cli.console import (
    format_count,
    format_percent,
    print_lazy_table,
    print_stderr,
    print_table,
)

if TYPE_CHECKING:
    from cvr_llm.classification.schemas import (
        Moment,
        Prediction,
        RankedFiles,
        Summary,
        TagPrediction,
    )
    from cvr_llm.classification.tasks.base import ClassificationTask


def print_rows(task: ClassificationTask, ranked: RankedFiles) -> None:
    """Print every row, without holding the rows in memory."""
    from cvr_llm.classification.tasks.temporal import TemporalTask

    if isinstance(task, TemporalTask):
        header = ["path", "start", "end", "label", "confidence", "note"]
        print_lazy_table(header, lambda: map(_format_moment, task.build_rows(ranked)))
    elif task.is_multi_label:
        header = ["path", "tags", "note"]
        print_lazy_table(header, lambda: map(_format_tags, task.build_rows(ranked)))
    else:
        header = ["path", "label", "confidence", "note"]
        print_lazy_table(header, lambda: map(_format_prediction, task.build_rows(ranked)))


def print_label_totals(task: ClassificationTask, ranked: RankedFiles, summary: Summary) -> None:
    """Print each label's file count, with its duration for moments, and then the first errors."""
    from cvr_llm.classification.tasks.temporal import TemporalTask

    file_counts = summary["by_label"].items()
    if isinstance(task, TemporalTask):
        durations = _sum_durations(task.build_rows(ranked))
        print_table(
            ["label", "files", "time"],
            [
                (label, count, format_timestamp(durations.get(label)))
                for label, count in file_counts
            ],
        )
    else:
        print_table(["label", "files"], file_counts)
    for error in summary["first_errors"]:
        print_stderr(error)


def print_summary(task: ClassificationTask, ranked: RankedFiles, summary: Summary) -> None:
    """Print a line such as "3 files: 1 unsure, 0 failed." to stderr."""
    from cvr_llm.classification.schemas import NONE_OF_THESE
    from cvr_llm.classification.tasks.temporal import TemporalTask

    counts = f"{summary['failed']} failed"
    if task.is_multi_label:
        counts = f"{summary['by_label'].get(NONE_OF_THESE, 0)} with no tag, {counts}"
    elif not isinstance(task, TemporalTask) and _has_confidences(ranked):
        counts = f"{summary['unsure']} unsure, {counts}"
    print_stderr(f"{format_count(summary['files'], 'file')}: {counts}.")


def format_timestamp(seconds: float | None) -> str:
    """Format `seconds` as "0:07.5" or "1:02:07.5", and None as an empty string."""
    if seconds is None:
        return ""
    minutes, tenths = divmod(round(10 * seconds), 600)
    prefix = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{prefix}:{tenths / 10:04.1f}"


def _has_confidences(ranked: RankedFiles) -> bool:
    """Return whether a model gave any file a confidence. A viewer without logprobs gives none."""
    return any(
        "confidences" in ranking and "decided_by" not in ranking for ranking in ranked["rankings"]
    )


def _sum_durations(moments: Iterable[Moment]) -> dict[str | None, float]:
    """Return the total seconds of each label."""
    durations = defaultdict[str | None, float](float)
    for moment in moments:
        if moment["start"] is not None and moment["end"] is not None:
            durations[moment["label"]] += moment["end"] - moment["start"]
    return durations


def _format_prediction(row: Prediction) -> list[str]:
    note = row["error"] or ("unsure" if row["unsure"] else "")
    return [row["path"], row["label"] or "", format_percent(row["confidence"]), note]


def _format_tags(row: TagPrediction) -> list[str]:
    tags = (f"{tag} {format_percent(row['scores'][tag])}" for tag in row["tags"])
    return [row["path"], ", ".join(tags), row["error"] or ""]


def _format_moment(row: Moment) -> list[str]:
    return [
        row["path"],
        format_timestamp(row["start"]),
        format_timestamp(row["end"]),
        row["label"] or "",
        format_percent(row["confidence"]),
        row["error"] or "",
    ]
