"""The reasoning graph's prompts and fixed answers. Recalibrate after rewording a prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

from cvr_llm.models.base import ChatModel
from cvr_llm.models.prompt import Prompt

_MAX_LINE_TOKENS = 28


@dataclass(frozen=True)
class FewShotTemplate:
    """A few-shot prompt for a one-line reply. Small models follow examples better than rules.

    Attributes:
        instruction: Precedes the first example.
        template: The format string of each user message.
        examples: Pairs of `template`'s fields and the expected reply.
        assistant_prefix: The start of the reply, which a local model continues.
    """

    instruction: str
    template: str
    examples: list[tuple[dict[str, str], str]]
    assistant_prefix: str

    def generate(self, model: ChatModel, **fields: str) -> str:
        """Return the reply of `model` to `template` formatted with `fields`."""
        turns = [(self.template.format(**inputs), reply) for inputs, reply in self.examples]
        first_message, first_reply = turns[0]
        turns[0] = f"{self.instruction}\n\n{first_message}", first_reply
        prompt = Prompt(self.template.format(**fields), (), tuple(turns), self.assistant_prefix)
        return model.generate_text(prompt, _MAX_LINE_TOKENS, one_line=True)


def format_task(question: str, options: Sequence[str] = ()) -> str:
    """Return the paper's task text t. Options have no letters, so the model does not answer."""
    return f"{question}\nOptions: {' | '.join(sorted(options))}" if options else question


# Equation 1: the task becomes a prompt for the captioner.
WRITE_PROMPT = FewShotTemplate(
    instruction="Someone is looking at a picture that you cannot see. For each task, tell them in"
    " one short sentence what to describe. Do not do the task, and do not guess what is there.",
    template="Task: {task}",
    assistant_prefix="Describe the picture, including",
    examples=[
        (
            {"task": "Which festival are these people celebrating?"},
            "Describe the picture, including the clothes, food and decorations.",
        ),
        (
            {
                "task": format_task(
                    "Which caption fits this cartoon?",
                    ["I said fetch, not fax.", "The soup is cold.", "We need a bigger boat."],
                )
            },
            "Describe the picture, including any animals, office machines, food or boats.",
        ),
        (
            {"task": "Why is this scene surprising?"},
            "Describe the picture, including what is happening and anything unusual.",
        ),
        (
            {"task": 'Which picture goes best with the word "fragile"?'},
            "Describe the picture, including the main objects and what they are made of.",
        ),
        (
            {
                "task": format_task(
                    "Why is she running?", ["It is raining.", "She is late for a train."]
                )
            },
            "Describe the picture, including the weather, the place and what she is running to.",
        ),
        (
            {"task": "What is this tool mainly used for?"},
            "Describe the picture, including the shape and parts of the tool.",
        ),
    ],
)

# Equation 2: the tentative answer becomes a question, and the question a new prompt.
WRITE_QUERY = FewShotTemplate(
    instruction="For each case, ask one short question about a visible detail, not yet described,"
    " that would confirm or overturn the guess. It must be answerable just by looking.",
    template="{descriptions}Task: {task}\nGuess: {answer}",
    assistant_prefix="What kind of",  # Otherwise a small model asks only about colours.
    examples=[
        (
            {
                "descriptions": "Picture: A man in a white uniform stands on grass.\n",
                "task": "Which sport does he play?",
                "answer": "Cricket",
            },
            "What kind of equipment is the man holding?",
        ),
        (
            {
                "descriptions": "Picture: A bowl of noodles on a table.\n",
                "task": format_task(
                    "Which country is this dish from?", ["Italy", "Japan", "Vietnam"]
                ),
                "answer": "Vietnam",
            },
            "What kind of toppings are on the noodles?",
        ),
        (
            {
                "descriptions": "Picture: A bird sits on a branch.\n",
                "task": "What is the best time of year to see this?",
                "answer": "Winter",
            },
            "What kind of leaves or buds are on the branch?",
        ),
    ],
)
REFINE_PROMPT = FewShotTemplate(
    instruction="Turn each question into one short instruction for someone who sees the picture.",
    template="Task: {task}\nQuestion: {query}",
    assistant_prefix="Describe",
    examples=[
        (
            {"task": "Which sport does he play?", "query": "What kind of bat is he holding?"},
            "Describe the bat that he is holding.",
        ),
        (
            {
                "task": format_task("Where is this dish from?", ["Italy", "Vietnam"]),
                "query": "What kind of herbs are on top?",
            },
            "Describe the herbs on top of the dish.",
        ),
    ],
)

# One template per answer format. {descriptions} is empty if the model receives the images.
OPEN = (
    "{descriptions}Question: {question}\nAnswer in one or two sentences, from what can be seen."
    " If the question is about something that is not in the picture, say so."
)
CHOOSE = "{descriptions}Question: {question}\n{options}\nAnswer with the letter of the best option."
PICK = (
    "{descriptions}Task: {question}\nAnswer with the numbers of the best {count} of the pictures."
)
PICK_YES_NO = "Task: {question}\n{descriptions}Is this picture a right choice? Answer Yes or No."
ANSWER_PREFIX = "Answer:"

# The rule planner.
BRIEF_ANSWER = "{question}\nGive a very brief answer."
EXTRACT_SUBJECT = 'What thing is this question about? "{question}"'
SUBJECT_EXAMPLES = {
    "What brand is the kettle?": "The kettle.",
    "What is on the coat rack?": "The coat rack.",
    "How old is the girl in red?": "The girl.",
}
EXTRACT_DIRECTION = 'Which part of the picture is meant? "{text}"'
SUMMARIZE = "Describe this picture in one sentence."
IS_PRESENT = "Is there any {subject} in the picture? Answer Yes or No."
NOT_PRESENT = "I can see no {subject} in the picture."
ABSTENTION = "I cannot tell. My best guess: {answer}"
NO_TEXT = "I can see no text in the picture."
NO_DIFFERENCE = "I cannot tell them apart. {description}"
IS_SHOWN = "Does the picture show {thing}? Answer Yes or No."

ANSWER_FROM_TEXT = (
    "This text was read from a picture:\n\n{text}\n\nQuestion: {question}\n"
    "Answer with the words of the text, and nothing else."
)
EXCERPT = (
    "(The text is long. These are the {count} of its {total} lines that best match the question.)"
)
QUESTION_WITH_TEXT = 'The text in the picture is: "{text}"\n{question}'
QUESTION_WITH_ROWS = "The text in the picture is:\n{text}\n\n{question}"
READ_VALUE = BRIEF_ANSWER.format(question="What is the value of {operand}?")
ENGLISH_REQUIRED = (
    "This model needs a question in English: translate it, or name a multilingual model with"
    ' --model ("model" in Python).'
)

# Follow-up questions.
REWRITE_INSTRUCTION = "Say what each follow-up means, naming the thing that it is about."
REWRITE_EXAMPLES = "\n\n".join(
    f"Before: {before}\nFollow-up: {question}\nMeaning: {rewrite}".strip()
    for before, question, rewrite in [
        ("What is on the roof? A bird.", "And how big is it?", "How big is the bird?"),
        (
            "Is the door open? No.",
            "What time does the clock show?",
            "What time does the clock show?",
        ),
        ("Is there a kite? Yes.", "And a ball?", "Is there a ball?"),
        ("Who is cooking? An old man.", "What is he wearing?", "What is the old man wearing?"),
        ("Are there any boats? Yes.", "How many?", "How many boats are there?"),
        ("What is the child carrying? A basket.", "Is it heavy?", "Is the basket heavy?"),
        ("Where is the lamp? Beside the bed.", "What about the mirror?", "Where is the mirror?"),
        ("What is she riding? A pony.", "Is it sunny?", "Is it sunny?"),
        ("What is on the shelf? Two jars.", "Do they have lids?", "Do the jars have lids?"),
        ("What shape is the rug? Round.", "And the window?", "What shape is the window?"),
        ("{before}", "{question}", ""),
    ]
)
