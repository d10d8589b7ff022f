"""Measure the error of int8 quantization: the default viewer and reasoner against `--exact`."""

from string import ascii_uppercase

import numpy as np

from benchmarks.accuracy import question_sets
from benchmarks.arguments import create_parser
from cvr_llm import config
from cvr_llm.arrays import softmax
from cvr_llm.models import registry
from cvr_llm.models.prompt import Prompt
from cvr_llm.parallel import map_ordered
from cvr_llm.storage.image_references import create_reference, get_lazy_image

MAX_TOKENS = 12


def run_model(role, exact, items):
    """Return each item's option probabilities, greedy reply and (viewer only) text embedding."""
    model = registry.get_chat_model(config.get_default_model(role), role, exact)

    def run_item(item):
        images = tuple(
            get_lazy_image(create_reference(image)) for image in item.images if role == "viewer"
        )
        letters = ascii_uppercase[: len(item.options)]
        options = "\n".join(map("{}. {}".format, letters, item.options, strict=True))
        text = f"{item.question}\n{options}\nAnswer with the letter."
        probabilities = softmax(
            model.score_replies(Prompt(text, images, assistant_prefix="Answer:"), letters)
        )
        reply = model.generate_text(Prompt(item.question, images), MAX_TOKENS)
        return probabilities, reply, model.embed_text(item.question) if role == "viewer" else None

    return zip(*map_ordered(run_item, items, 8), strict=True)


def print_comparison(role, items):
    int8_probabilities, int8_replies, int8_embeddings = run_model(role, False, items)
    exact_probabilities, exact_replies, exact_embeddings = run_model(role, True, items)
    answers = [item.answer[0] for item in items]
    int8_choices = np.array(list(map(np.argmax, int8_probabilities)))
    exact_choices = np.array(list(map(np.argmax, exact_probabilities)))
    differences = map(np.subtract, int8_probabilities, exact_probabilities, strict=True)
    shifts = [np.abs(difference).max() for difference in differences]
    reply_pairs = zip(int8_replies, exact_replies, strict=True)
    mismatches = [(int8, exact) for int8, exact in reply_pairs if int8 != exact]
    print(f"The {role}, on {len(items)} questions")
    print(f"  same choice: {sum(int8_choices == exact_choices)}")
    print(f"  correct: {sum(int8_choices == answers)} int8, {sum(exact_choices == answers)} exact")
    print(f"  probability shift: mean {np.mean(shifts):.3f}, max {max(shifts):.3f}")
    if role == "viewer":
        errors = np.linalg.norm(np.subtract(int8_embeddings, exact_embeddings), axis=1)
        errors /= np.linalg.norm(exact_embeddings, axis=1)
        print(f"  relative error of text embeddings: {errors.mean():.3f}")
    print(f"  same first {MAX_TOKENS} tokens: {len(items) - len(mismatches)}")
    for int8, exact in mismatches:
        print(f"    int8 {int8!r}, exact {exact!r}", flush=True)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("viewer_count", type=int, nargs="?", default=40, help="questions to ask")
    parser.add_argument("reasoner_count", type=int, nargs="?", default=20, help="questions to ask")
    arguments = parser.parse_args()
    for role, count in [("viewer", arguments.viewer_count), ("reasoner", arguments.reasoner_count)]:
        if count:
            sample = question_sets.sample_items(arguments.data, "choice", "reporting", count)
            print_comparison(role, [item for _, item in sample])


if __name__ == "__main__":
    main()
