"""Pause before the agent's tool calls, and run only those that a person approves."""

from langgraph.checkpoint.memory import InMemorySaver
from skimage import data

from cvr_llm.graphs.reasoning import builder


def order_drink(drink: str) -> str:
    """Order a drink, and charge the customer."""
    return f"Ordered one {drink}."


graph = builder.compile(InMemorySaver(), interrupt_before=["tools"])
config = {"configurable": {"thread_id": "1"}}
context = {"tools": [order_drink]}  # Also set CVR_MODEL to a model that calls tools.

inputs = {"images": [f"{data.data_dir}/coffee.png"], "question": "Order me one of these."}
result = graph.invoke(inputs, config, context=context)
while (state := graph.get_state(config)).next:
    calls = state.values["tool_calls"]
    approved = [call for call in calls if input(f"{call['name']} {call['args']}? [y/N] ") == "y"]
    graph.update_state(config, {"tool_calls": approved})
    result = graph.invoke(None, config, context=context)
print(result["answer"])
