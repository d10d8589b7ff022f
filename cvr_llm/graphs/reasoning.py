"""The reasoning graph: answer a question about images."""

from collections.abc import Callable

from langgraph.graph import END, START

from cvr_llm.agent.reasoning import baselines, nodes, paper
from cvr_llm.agent.reasoning.auto import nodes as auto
from cvr_llm.agent.reasoning.chat import normalize_input
from cvr_llm.agent.reasoning.final_answer import finalize_answer
from cvr_llm.agent.reasoning.nodes import record_calls
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.agent.reasoning.state import ReasoningInput, ReasoningOutput, State
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.graphs.builder import GraphBuilder

builder = GraphBuilder(
    State,
    ReasoningSettings,
    input_schema=ReasoningInput,
    output_schema=ReasoningOutput,
    normalize_input=normalize_input,
)

builder.add_node("read_question", nodes.read_question)
_NODES: list[tuple[str, Callable[..., StateUpdate]]] = [
    ("write_prompt", paper.write_prompt),
    ("describe", paper.describe_images),
    ("retrieve_exemplars", paper.retrieve_exemplars),
    ("predict", paper.predict),
    ("question", paper.write_query),
    ("refine_prompt", paper.refine_prompt),
    ("plan", auto.plan),
    ("tools", auto.execute_tools),
    ("recognise", baselines.answer_with_clip),
    ("look", baselines.answer_with_viewer),
    ("answer", finalize_answer),
]
for name, node in _NODES:
    builder.add_node(name, record_calls(node))

builder.add_edge(START, "read_question")
builder.add_conditional_edges("read_question", nodes.route_to_method)

# The paper's methods: describe and predict, then refine the prompt and repeat.
builder.add_edge("write_prompt", "describe")
builder.add_edge("describe", "retrieve_exemplars")
builder.add_edge("retrieve_exemplars", "predict")
builder.add_conditional_edges("predict", paper.route_after_prediction)
builder.add_edge("question", "refine_prompt")
builder.add_edge("refine_prompt", "describe")

# The agent: call tools until the planner answers.
builder.add_conditional_edges("plan", auto.route_after_plan)
builder.add_edge("tools", "plan")

# The single-model baselines.
builder.add_edge("recognise", "answer")
builder.add_edge("look", "answer")

builder.add_edge("answer", END)

graph = builder.compile(name="reasoning")
