"""The judge graph's prompts. Each comparison maps a step's name to its question."""

DIRECT_COMPARISON = {"direct": "Which description is more useful for doing the task?"}
COMPARISON_STEPS = {
    "initial perception": "On a first reading, which description gives the clearer and more"
    " specific picture of the scene?",
    "recognising incongruity": "Which description better brings out what is unusual, striking or"
    " out of place?",
    "contextual analysis": "Which description gives more of the context that explains the scene?",
    "linking to the question": "Which description connects more directly to what the task asks?",
}

COMPARE = (
    "Two descriptions of the same picture were written to help with a task.\nTask: {task}\n"
    "Description A: {a}\nDescription B: {b}\n{earlier}{question}\nAnswer A, B or Equal."
)
EARLIER_STEP = "At the earlier step of {step}, you were asked: {question} You found: {result}\n"
VERDICTS = ("A", "B", "Equal")
VERDICT_SENTENCES = ("A is better.", "B is better.", "They are equal.")
VERDICT_PREFIX = "Answer:"
REASON = "Give your reason in one short sentence."

# For open answers in an evaluation.
GRADE = (
    "Question: {question}\nReference answers:\n{references}\nCandidate answer: {answer}\n"
    "Does the candidate make the same point as one of the references? Answer Yes or No."
)
