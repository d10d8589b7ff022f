"""A scripted tool-calling model, and a function that runs the reasoning graph with it."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from cvr_llm.graphs.reasoning import graph


class ScriptedPlanner(BaseChatModel):
    """Takes one of `turns` for each request, and records each message list in `calls`.

    A turn is a text, a list of (tool name, arguments), or a function of the messages that returns
    either. After the last turn, the reply is the text of the last message.
    """

    turns: object
    calls: list = []
    tool_names: list = []

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        self.tool_names = [tool.name for tool in tools]
        return self

    def _generate(self, messages, **_):
        self.calls.append(messages)
        turn = next(self.turns, str(messages[-1].text))
        turn = turn(messages) if callable(turn) else turn
        usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
        if isinstance(turn, str):
            reply = AIMessage(turn, usage_metadata=usage)
        else:
            calls = [
                {"name": name, "args": args, "id": f"{len(messages)}-{index}"}
                for index, (name, args) in enumerate(turn)
            ]
            reply = AIMessage("", tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _stream(self, messages, **_):
        reply = self._generate(messages).generations[0].message
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=reply.tool_calls))
        for character in reply.text:
            yield ChatGenerationChunk(message=AIMessageChunk(character))


def run_planner(turns, images, question="What does it say?", settings=None, **inputs):
    """Return the graph's output and the planner, which is also the viewer."""
    planner = ScriptedPlanner(turns=iter(turns))
    context = {"reasoner": planner, "viewer": planner} | (settings or {})
    return graph.invoke({"images": images, "question": question} | inputs, context=context), planner


def get_step_names(result):
    return [step["step"] for step in result["trace"]][:-1]


def count_images(messages):
    return sum(block["type"] == "image" for message in messages for block in message.content_blocks)


def get_tool_results(messages):
    return [message.text for message in messages if message.type == "tool"]
