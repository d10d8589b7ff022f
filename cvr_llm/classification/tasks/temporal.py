"""Temporal classification (`moments`): a video is divided into intervals with one label each."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from cvr_llm.arrays import FloatArray
from cvr_llm.classification import segmentation
from cvr_llm.classification.classifier import FileClassifier
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.few_shot.examples import Example
from cvr_llm.classification.schemas import ClassificationInput, Moment, RankedFiles, Ranking
from cvr_llm.classification.tasks.single_label import SingleLabelTask
from cvr_llm.errors import InputError, MediaError
from cvr_llm.indexing.timeline import Timeline, add_files_with_timelines
from cvr_llm.progress import TaskProgressCallback
from cvr_llm.storage import tables

# Settings and input fields, with the reason why each does not apply.
_UNSUPPORTED_OPTIONS = {
    "tags": "assigns one label per interval",
    "escalate": "uses only the encoder",
    "frames": "selects its frames by shot",
    "frame_folders": "needs timestamps, which a directory of frames lacks",
    "unsure_below": "marks no row as unsure",
    "sort_into": "labels intervals, which cannot be sorted like files",
    "vectors": "has no single embedding per row",
}
# Applied in order. The count is small, because each pass that splits a segment decodes frames.
_REFINEMENT_PASSES = [segmentation.split_uncertain_shots, *[segmentation.split_at_changes] * 4]


class TemporalTask(SingleLabelTask):
    """Its rows are `Moment`s. A file that is not a video has one row, without times."""

    def validate_options(self, request: ClassificationInput) -> None:
        if not self.method.uses_encoder:
            raise InputError("--moments uses only the encoder: leave out --method viewer.")
        changed_options = request.model_dump(exclude_defaults=True)
        changed_options |= self.settings.model_dump(
            include=set(_UNSUPPORTED_OPTIONS), exclude_defaults=True
        )
        for name, reason in _UNSUPPORTED_OPTIONS.items():
            if name in changed_options:
                raise InputError(f"--moments {reason}: leave out --{name.replace('_', '-')}.")
        super().validate_options(request)

    def build_rows(self, ranked: RankedFiles) -> Iterator[Moment]:
        for path, ranking in zip(ranked["files"], ranked["rankings"], strict=True):
            if error := ranking.get("error"):
                yield Moment(
                    path=path, start=None, end=None, label=None, confidence=None, error=error
                )
                continue
            times: Sequence[float | None] = ranking.get("times", [None, None])
            for index in range(len(times) - 1):
                yield Moment(
                    path=path,
                    start=times[index],
                    end=times[index + 1],
                    label=self._get_outcome_name(ranking["outcomes"][index]),
                    confidence=ranking["confidences"][index],
                    error=None,
                )

    def write_table(
        self, path: Path, ranked: RankedFiles, embeddings: Iterable[list[float] | None] | None
    ) -> None:
        tables.write_table(path, self.build_rows(ranked), Moment, embeddings=embeddings)

    def _add_to_index(
        self, files: list[str], progress: TaskProgressCallback
    ) -> list[str | MediaError]:
        return add_files_with_timelines(self.settings.index, files, self.settings.ray, progress)

    def _rank_files(
        self,
        context: ClassificationContext,
        paths: Mapping[str, str],
        examples: Mapping[str, Example],
        progress: TaskProgressCallback,
    ) -> Iterator[tuple[str, Ranking]]:
        if context.media_type != "video":
            yield from super()._rank_files(context, paths, examples, progress)
            return
        # `alone` makes a frame's logits independent of other frames and videos.
        context = replace(context, settings=self.settings.model_copy(update={"alone": True}))
        scorer = self.create_scorer(context)
        classifier = FileClassifier(context, scorer)
        adapter = classifier.fit_adapter(list(examples.values()))

        def compute_logits(embeddings: FloatArray) -> FloatArray:
            logits = scorer.compute_logits(embeddings)
            if adapter is None:
                return logits
            return adapter(classifier.learner.build_features(embeddings, logits))

        for digest, path in paths.items():
            timeline = Timeline(context.clip, path, digest)
            try:
                yield digest, _label_video(timeline, compute_logits, progress)
            except MediaError as error:
                yield digest, Ranking(error=str(error))


def _label_video(
    timeline: Timeline,
    compute_logits: Callable[[FloatArray], FloatArray],
    progress: TaskProgressCallback,
) -> Ranking:
    """Classify one frame per segment, refine the uncertain segments, and merge equal neighbours."""
    segments = timeline.get_segments()
    logits = compute_logits(timeline.embed_segments(segments))
    for refine in _REFINEMENT_PASSES:
        refined = refine(segments, logits)
        if refined != segments:
            segments = refined
            embeddings = timeline.embed_segments(segments, partial(progress, "Refining segments"))
            logits = compute_logits(embeddings)
    intervals = list(segmentation.merge_segments(segments, logits))
    times = [*(interval.start for interval in intervals), intervals[-1].end]
    return Ranking(
        times=[round(time, 2) for time in times],
        outcomes=[interval.outcome for interval in intervals],
        confidences=[round(interval.confidence, 4) for interval in intervals],
    )
