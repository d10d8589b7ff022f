"""The `Question` model, shared by graph inputs, evaluation items and exemplars."""

from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Question(BaseModel):
    """A question about images: open, a choice among `options`, or a `pick` among the images."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)
    has_captions: ClassVar[bool] = False  # whether `descriptions` may accompany `images`

    images: list[str] = Field(default=[], description="Paths or data URLs of the images.")
    question: str = Field(default="", description="The text of the question.")
    options: list[str] = Field(
        default=[], description="Answers to choose from. Omit them for an open question."
    )
    pick: int | None = Field(default=None, description="Select this many of the images instead.")
    descriptions: list[str] = Field(
        default=[], description="Text descriptions to use instead of images."
    )

    @property
    def visual_inputs(self) -> list[str]:
        """The images, or the descriptions that replace them."""
        return self.images or self.descriptions

    @property
    def answer_format(self) -> Literal["open", "choose", "pick"]:
        """Whether the answer is free text, one of the options, or some of the images."""
        if self.pick:
            return "pick"
        return "choose" if self.options else "open"

    @property
    def is_open(self) -> bool:
        return self.answer_format == "open"

    @property
    def candidate_count(self) -> int:
        """The number of options or images to choose from, or 0 for an open question."""
        return 0 if self.is_open else len(self.options or self.visual_inputs)

    @property
    def task_text(self) -> str:
        """The question and its options, which are sorted so that their order has no effect."""
        return " ".join([self.question, *sorted(self.options)])

    @property
    def retrieval_text(self) -> str:
        """The text that BM25 indexes and searches: `task_text` and the descriptions."""
        return " ".join([self.task_text, *self.descriptions])

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        image_count = len(self.visual_inputs)
        if not self.question.strip():
            raise ValueError("The question is empty: expected some text")
        if not image_count:
            raise ValueError('There is no image: expected "images" or "descriptions"')
        if self.images and self.descriptions and not self.has_captions:
            raise ValueError('Expected "images" or "descriptions", not both')
        if self.options and self.pick is not None:
            raise ValueError('Expected "options" or "pick", not both')
        if len(self.options) == 1 or not all(option.strip() for option in self.options):
            raise ValueError("Expected at least two options, none of them blank")
        if self.pick is not None and not 1 <= self.pick <= image_count:
            raise ValueError(
                f"Cannot pick {self.pick} of {image_count} images: expected 1 to {image_count}"
            )
        return self
