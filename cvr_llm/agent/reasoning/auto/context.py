"""The inputs of both planners, and the protocol of the rule planner's generators."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool

from cvr_llm.agent.reasoning.exemplars import search_pool
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.agent.reasoning.state import State, get_history, get_question
from cvr_llm.config import Role
from cvr_llm.documents import page_selection
from cvr_llm.documents.frames import count_pages, get_duration
from cvr_llm.documents.pages import count_pdf_pages
from cvr_llm.models import registry
from cvr_llm.models.base import ChatModel
from cvr_llm.models.calibration.profiles import AgentCalibration, get_agent_calibration
from cvr_llm.models.calibration.router import QuestionType, classify_question
from cvr_llm.models.prompt import ChatHistory
from cvr_llm.questions import Question
from cvr_llm.storage.image_references import ImageReference, get_lazy_image
from cvr_llm.tools.context import ALL_IMAGES, FRAME_COUNT, ToolContext, ToolResult
from cvr_llm.tools.registry import TOOLS

_MAX_ROUTER_CHARACTERS = 400
_MAX_TEXT_CHARACTERS = 12_000  # of one `read` result for the LLM planner
_MIN_CALL_LIMIT = 8

# A generator that yields each round's tool calls, is sent their results, and returns a `T`.
type Plan[T] = Generator[list[ToolCall], list[ToolMessage], T]


@dataclass(frozen=True)
class PlannerContext:
    """A question with its images, settings and chat history. Derived values are computed lazily."""

    question: Question
    references: Sequence[ImageReference]
    settings: ReasoningSettings
    history: ChatHistory = ()
    response_format: dict[str, Any] | None = None
    system_prompt: str = ""
    uses_llm_planner: bool = False

    @classmethod
    def from_state(cls, state: State, settings: ReasoningSettings) -> PlannerContext:
        return cls(
            get_question(state),
            state["references"],
            settings,
            get_history(state),
            state["response_format"],
            state["instructions"],
            state["uses_llm_planner"],
        )

    @cached_property
    def tool_context(self) -> ToolContext:
        """Restricts the tools to this question's images and this run's models."""
        return ToolContext(
            self.references,
            get_model=self._get_model,
            get_clip=lambda: registry.get_clip_model(self.settings.clip, self.settings.exact),
            search_exemplars=self._search_exemplars,
            history=self.history,
            max_text_characters=_MAX_TEXT_CHARACTERS if self.uses_llm_planner else None,
            select_pages=None if self.uses_llm_planner else self.select_pages,
        )

    @cached_property
    def llm_tools(self) -> list[BaseTool]:
        """The tools that the LLM planner is offered. A user's tool replaces one of its name."""
        has_vision = self.settings.reasoner_has_vision
        is_offered = {
            "view_region": has_vision,
            "look": not has_vision,
            "describe": not has_vision,
            "search_video": any(map(get_duration, self.references)),
            "recall": bool(self.settings.pool),
        }
        tools = [tool for tool in TOOLS if is_offered.get(tool.name, True)]
        return list({tool.name: tool for tool in [*tools, *self.settings.tools]}.values())

    @property
    def max_calls_per_step(self) -> int:
        """The LLM planner's limit, which allows at least one call for each input."""
        return max(_MIN_CALL_LIMIT, len(self.references))

    @property
    def requires_llm_planner(self) -> bool:
        """Whether the run has tools or instructions that the rule planner cannot use."""
        return bool(self.settings.tools or self.system_prompt)

    @property
    def viewer(self) -> ChatModel:
        """The vision model behind the `look` tool."""
        return self._get_model("viewer")

    @cached_property
    def calibration(self) -> AgentCalibration:
        return get_agent_calibration(getattr(self.settings, self.settings.vision_role))

    @cached_property
    def question_type(self) -> QuestionType | None:
        """The router's prediction, or None if no router was fitted for the viewer."""
        if not self.calibration.router:
            return None
        embedding = self.viewer.embed_text(self.question.question[-_MAX_ROUTER_CHARACTERS:])
        return classify_question(embedding, self.calibration.router)

    @property
    def requires_text(self) -> bool:
        """Whether the question is about text in the images."""
        return self.question_type in ("text", "transcribe")

    @property
    def is_overview(self) -> bool:
        """Whether the question is about the images as a whole, so that no text is relevant."""
        is_comparison = self.question_type == "difference" and len(self.references) > 1
        return is_comparison or self.question_type == "summary"

    def select_pages(self, reference: ImageReference) -> list[int]:
        """Return the pages of a document that the rule planner shows to the viewer."""
        query = "" if self.is_overview else self.question.task_text
        return page_selection.select_pages(reference, query, FRAME_COUNT)

    @cached_property
    def page_notices(self) -> list[str]:
        """A sentence for each document of which `select_pages` omits pages."""
        notices = (
            page_selection.describe_omitted_pages(number, self.select_pages(reference), page_count)
            for number, reference in enumerate(self.references, 1)
            if (page_count := count_pages(reference))
        )
        return list(filter(None, notices))

    @cached_property
    def pdf_page_count(self) -> int:
        """The total number of pages of the inputs that are PDFs."""
        return sum(map(count_pdf_pages, self.references))

    @property
    def image_numbers(self) -> list[str]:
        """The `image` argument that selects each image in a tool call."""
        return [str(number) for number in range(1, len(self.references) + 1)]

    def build_call(self, tool_name: str, **args: Any) -> ToolCall:
        """Return a tool call without an ID. It applies to all images unless `args` has `image`."""
        image = ALL_IMAGES if len(self.references) > 1 else "1"
        return ToolCall(name=tool_name, args={"image": image} | args, id=None)

    def build_yes_no_call(self, question: str, **args: Any) -> ToolCall:
        """Return a `look` call whose choices are "Yes" (index 0) and "No" (index 1)."""
        choices = ["Yes", "No"]
        return self.build_call("look", question=question, choices=choices, lettered=False, **args)

    def _get_model(self, role: Role) -> ChatModel:
        return self.settings.get_model(self.settings.vision_role if role == "viewer" else role)

    def _search_exemplars(self, description: str) -> ToolResult:
        query = self.question.model_copy(update={"descriptions": [description]})
        return search_pool(self.settings, query, list(map(get_lazy_image, self.references)))
