"""A `StateGraph` whose runs normalize their input and can be cancelled.

Neither fits in a node. LangGraph checkpoints the input before the first node runs, and cannot
serialize a PIL image. It also cannot interrupt a synchronous node.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from contextlib import aclosing, closing
from typing import Any

from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel

from cvr_llm import cancellation
from cvr_llm.errors import InputError
from cvr_llm.graphs.context import resolve_context
from cvr_llm.tools.user_tools import caller_event_loop

_END_OF_STREAM = object()


class GraphBuilder(StateGraph[Any, Any, Any, Any]):
    """Takes the arguments of `StateGraph`. The input and context schemas must be pydantic models.

    Args:
        normalize_input: Converts the input fields to values that a checkpointer can serialize.
    """

    def __init__(
        self,
        *args: Any,
        normalize_input: Callable[[dict[str, Any]], dict[str, Any]] = dict,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._normalize_input = normalize_input

    def compile(self, *args: Any, **kwargs: Any) -> CancellableGraph:
        # `compile` cannot return a subclass, so construct one the way `Pregel.copy` does.
        attributes = vars(super().compile(*args, **kwargs))
        graph = CancellableGraph(**attributes)
        vars(graph).update(attributes)  # `compile` sets some that the constructor does not take.
        return graph

    def prepare_input(self, graph_input: Any) -> Any:
        """Return `graph_input` normalized, with None for each omitted field.

        Otherwise a run would inherit the omitted fields from the thread's previous run.
        A `Command` or None, which resumes a run, is returned unchanged.

        Raises:
            InputError: A key is a context setting, or the singular of a field's name.
        """
        if not isinstance(graph_input, Mapping | BaseModel):
            return graph_input
        values = dict(graph_input)
        field_names = list(self.input_schema.model_fields)
        setting_names = self.context_schema.model_fields  # type: ignore[union-attr]
        # Other unknown keys are valid, because a subgraph receives its parent's whole state.
        for key in sorted(values.keys() - field_names):
            if key in setting_names or f"{key}s" in field_names:
                raise InputError(
                    f'Unknown input "{key}": use {", ".join(field_names)}.'
                    " Settings go in `context`."
                )
        return self._normalize_input({name: values.get(name) for name in field_names})


class CancellableGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """Runs in a cancellation scope, which Ctrl-C, task cancellation or closing the stream cancels.

    `invoke`, `batch` and their asynchronous forms call these two methods. The scope exits before
    the inner stream closes, because closing waits for the running nodes. It is current only
    while the graph advances, so it does not apply to the caller's code between events.
    """

    builder: GraphBuilder

    def stream(self, input: Any, config: Any = None, **kwargs: Any) -> Generator[Any]:
        kwargs["context"] = self._resolve_context(config, kwargs.get("context"))
        events: Any = super().stream(self.builder.prepare_input(input), config, **kwargs)
        with closing(events), cancellation.CancelScope() as scope:
            while True:
                scope.raise_if_cancelled()
                with scope.activate():
                    event = next(events, _END_OF_STREAM)
                if event is _END_OF_STREAM:
                    return
                yield event

    async def astream(self, input: Any, config: Any = None, **kwargs: Any) -> AsyncGenerator[Any]:
        kwargs["context"] = self._resolve_context(config, kwargs.get("context"))
        # Normalization writes files, which must not block the event loop.
        prepared_input = await asyncio.to_thread(self.builder.prepare_input, input)
        events: Any = super().astream(prepared_input, config, **kwargs)
        async with aclosing(events):
            with cancellation.CancelScope() as scope:
                while True:
                    with scope.activate(), caller_event_loop.set(asyncio.get_running_loop()):
                        event = await anext(events, _END_OF_STREAM)
                    if event is _END_OF_STREAM:
                        return
                    yield event

    def _resolve_context(self, config: Any, context: Any) -> Any:
        settings_class: Any = self.builder.context_schema
        return resolve_context(settings_class, context, [self.config or {}, config or {}])
