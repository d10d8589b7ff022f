"""Pydantic base classes for every graph's input and settings (its LangGraph `context`)."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema, model_validator

from cvr_llm import config
from cvr_llm.config import Role
from cvr_llm.errors import InputError
from cvr_llm.models import registry
from cvr_llm.models.base import ChatModel
from cvr_llm.models.spec import is_endpoint_model

# A string such as "openai:NAME". Python callers may also pass a LangChain chat model.
ModelName = Annotated[Any, WithJsonSchema({"type": "string"})]


def _omit_rejected_fields(schema: dict[str, Any]) -> None:
    """Remove from a server's JSON `schema` the fields that write files or name a cluster."""
    if config.is_server_mode():
        for name in ("out", "vectors", "save_descriptions", "sort_into", "link", "ray"):
            schema["properties"].pop(name, None)


class ValidatedModel(BaseModel):
    """A pydantic model that rejects unknown fields, and raises a one-line `InputError`."""

    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, json_schema_extra=_omit_rejected_fields
    )

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            details = error.errors()[0]
            message = details["msg"].removeprefix("Value error, ").rstrip(".")
            if details["type"] == "extra_forbidden":
                message = f"no such setting here. Use {', '.join(type(self).model_fields)}"
            location = f"{details['loc'][0]}: " if details["loc"] else ""
            raise InputError(f"{location}{message}.") from None

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Validate this model's fields in a graph's `state`. None selects a field's default.

        LangGraph publishes an input schema but does not enforce it, so a first node calls this.
        """
        values = {name: state[name] for name in cls.model_fields if state.get(name) is not None}
        return cls(**values)


def create_model_field(role: str, description: str) -> Any:
    """Return a pydantic field for a model name, which defaults to `get_default_model(role)`."""
    if role in get_args(Role):
        description += " hf:NAME_OR_DIRECTORY or PROVIDER:NAME."
    else:
        description += " An open_clip name or directory."
    return Field(default_factory=lambda: config.get_default_model(role), description=description)


class RunSettings(ValidatedModel):
    """The settings that all graphs share. A subclass adds a field for each further model role.

    A chat role is the first that is set of: its own field, `model`, CVR_<ROLE>, CVR_MODEL, and
    the default. Its attribute holds the result, and it is in `model_fields_set` only if named.
    """

    model: ModelName = Field(
        default=None,
        description="One model for every role that is not set itself."
        " hf:NAME_OR_DIRECTORY or PROVIDER:NAME.",
    )
    reasoner: ModelName = create_model_field("reasoner", "The language model.")
    exact: bool = Field(default=False, description="Run local models in full precision. Slower.")

    @model_validator(mode="after")
    def _resolve_roles(self) -> Self:
        values = vars(self)  # Attribute assignment would add the role to `model_fields_set`.
        for name in ("model", *get_args(Role)):
            if values.get(name) in (None, ""):  # A form sends these for a blank field.
                self.model_fields_set.discard(name)
        shared_model = values["model"] = None if self.model == "" else self.model
        if isinstance(shared_model, str):
            shared_model = config.SharedModelName(shared_model)
        for role in values.keys() & get_args(Role):
            if shared_model is None:
                if role not in self.model_fields_set:
                    values[role] = config.get_default_model(role)
            elif role not in self.model_fields_set or values[role] == shared_model:
                values[role] = shared_model
        return self

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy the settings. An updated `model` applies to every role that is not named."""
        copy = super().model_copy(update=update, deep=deep)
        if update and update.keys() & {"model", *get_args(Role)}:
            copy._resolve_roles()  # type: ignore[operator]
        return copy

    def get_model(self, role: Role) -> ChatModel:
        """Return the chat model that these settings select for `role`."""
        return registry.get_chat_model(getattr(self, role), role, self.exact)

    def validate_models(self) -> None:
        """Construct every explicitly set or remote model.

        Call this before a batch, so that a missing API key fails once, not once per item.
        """
        for role in get_args(Role):
            model = getattr(self, role, None)
            is_explicit = role in self.model_fields_set or self.model is not None
            if model is not None and (is_explicit or is_endpoint_model(model)):
                self.get_model(role)
        if "clip" in self.model_fields_set:
            registry.get_clip_model(dict(self)["clip"], self.exact)
