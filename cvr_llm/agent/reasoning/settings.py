"""The reasoning graph's settings, which a caller passes as LangGraph's `context`."""

from typing import Any, Literal, Self

from langchain_core.tools import BaseTool
from pydantic import Field, InstanceOf, field_validator
from pydantic.json_schema import SkipJsonSchema

from cvr_llm.config import DEFAULT_MODELS, Role, get_endpoint_url
from cvr_llm.models import registry
from cvr_llm.models.exemplar_encoders import ExemplarEncoder, is_blip2
from cvr_llm.models.settings import ModelName, RunSettings, create_model_field
from cvr_llm.retrieval.pools.pool import ExemplarPool, RetrievalMode
from cvr_llm.tools.user_tools import convert_to_tool

Method = Literal["auto", "paper", "caid", "icl", "base", "viewer", "clip", "no-image"]


class ReasoningSettings(RunSettings):
    method: Method = Field(
        default="auto",
        description="auto: the tool-calling agent. paper: CVR-LLM. caid, icl, base: its ablations."
        " viewer, clip, no-image: single-model baselines.",
    )
    tools: SkipJsonSchema[list[InstanceOf[BaseTool]]] = Field(
        default=[], description="More tools for the planner: LangChain tools or functions."
    )
    system_prompt: str | None = Field(
        default=None, description="Replaces the planner's default role and style instructions."
    )
    max_steps: int = Field(
        default=8, ge=1, le=50, description="The planner's maximum number of turns."
    )
    captioner: ModelName = create_model_field("captioner", "Describes images for the reasoner.")
    viewer: ModelName = create_model_field("viewer", "Answers directly from the images.")
    clip: str = create_model_field("clip", "Matches text with images, and encodes exemplars.")
    rounds: int = Field(
        default=1, ge=0, le=8, description="The number of description refinement rounds."
    )
    pool: str | None = Field(default=None, description="The exemplar pool to retrieve from.")
    k: int = Field(default=4, ge=0, le=32, description="The number of exemplars to retrieve.")
    alpha: float = Field(
        default=1.0, ge=0, le=1e6, description="The multimodal score's weight; the text's is 1."
    )
    retrieval: RetrievalMode = Field(default="hybrid", description="How exemplars are ranked.")
    encoder: str | None = Field(
        default=None, description="A BLIP-2 model that encodes exemplars instead of CLIP."
    )
    seed: int = Field(default=0, description="The seed of random retrieval.")

    @field_validator("tools", mode="before")
    @classmethod
    def _convert_functions(cls, tools: Any) -> Any:
        """JSON holds no callable, so the clients of a server cannot add tools."""
        if not isinstance(tools, list | tuple):
            return tools
        return list(map(convert_to_tool, tools))

    @property
    def reasoner_has_vision(self) -> bool:
        """Whether the reasoner is also the vision model, and so may receive pixels."""
        name, role = self.reasoner, self.vision_role
        if not isinstance(name, str):
            return name is getattr(self, role)
        if name != getattr(self, role):
            return False
        # Each role may have its own server for one name.
        return get_endpoint_url("reasoner", name) == get_endpoint_url(role, getattr(self, role))

    @property
    def is_context_aware(self) -> bool:
        """Whether the method uses the paper's context-aware image description (CaID)."""
        return self.method in ("paper", "caid")

    @property
    def supports_exemplars(self) -> bool:
        return self.method in ("auto", "paper", "icl")

    @property
    def reasoner_calls_tools(self) -> bool:
        """Whether the reasoner can be the planner. The default one cannot."""
        return self._is_custom("reasoner") and self.get_model("reasoner").spec.supports_tools

    @property
    def consults_reasoner(self) -> bool:
        """Whether the rule planner lets the reasoner answer, from the results of the tools.

        The default reasoner adds little to them, and so does the viewer's own model.
        """
        is_custom = self._is_custom("reasoner") or self._is_custom("captioner")
        return bool(self.pool) or (is_custom and not self.reasoner_has_vision)

    @property
    def vision_role(self) -> Role:
        """The role behind `auto`'s `look` tool: the captioner, if only it is customized."""
        if self._is_custom("captioner") and not self._is_custom("viewer"):
            return "captioner"
        return "viewer"

    def with_pool_encoder(self, pool: ExemplarPool) -> Self:
        """Return settings that use the encoder stored in `pool`, unless one is set explicitly."""
        if self.encoder or "clip" in self.model_fields_set or len(pool) == 0:
            return self
        name = pool.get_encoder_name() or self.clip
        return self.model_copy(update={"encoder" if is_blip2(name) else "clip": name})

    def get_exemplar_encoder(self) -> ExemplarEncoder:
        """Return the BLIP-2 model `encoder` if it is set, or else the model `clip`."""
        return registry.get_exemplar_encoder(self.encoder, self.clip)

    def _is_custom(self, role: Role) -> bool:
        return bool(getattr(self, role) != DEFAULT_MODELS[role])
