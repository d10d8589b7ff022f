"""The tools of the reasoning agent. To add one, write its module and add a line to `TOOLS`."""

from pkgutil import resolve_name

from langchain_core.tools import BaseTool

# The order is part of the LLM planner's prompt.
TOOLS: list[BaseTool] = [
    resolve_name("cvr_llm.tools.view_region:view_region"),
    resolve_name("cvr_llm.tools.look:look"),
    resolve_name("cvr_llm.tools.describe:describe"),
    resolve_name("cvr_llm.tools.match:match"),
    resolve_name("cvr_llm.tools.read:read"),
    resolve_name("cvr_llm.tools.search_text:search_text"),
    resolve_name("cvr_llm.tools.search_video:search_video"),
    resolve_name("cvr_llm.tools.locate:locate"),
    resolve_name("cvr_llm.tools.evaluate_expression:evaluate_expression"),
    resolve_name("cvr_llm.tools.recall:recall"),
]
