"""Fit an encoder's calibration for `cvr find` on the tuning splits, and write profiles.json."""

import numpy as np
from scipy.optimize import minimize

from benchmarks.accuracy.search import SearchSplit
from benchmarks.arguments import add_encoder_option, create_parser
from cvr_llm.documents.text_index import extract_text
from cvr_llm.retrieval.text_matching import score_text_matches
from scripts.calibrate_encoder import save_calibration, select_best

FALSE_REJECTION_COST = 3  # relative to the cost of accepting an irrelevant file


def fit_match_coefficients(split):
    """Return the slope and intercept that map a cosine similarity to a match logit."""
    query_sets = list(split.iter_max_similarities())

    def compute_loss(coefficients):
        def compute_log_loss(sign, similarities):
            return np.logaddexp(0, -sign * np.polyval(coefficients, similarities)).mean()

        return sum(
            2 * FALSE_REJECTION_COST * compute_log_loss(1, relevant)
            + compute_log_loss(-1, irrelevant)
            + compute_log_loss(-1, unrelated)
            for _, relevant, irrelevant, unrelated in query_sets
        )

    return minimize(compute_loss, [50, -5]).x.round(2).tolist()


def fit_text_weight(split, match_coefficients):
    """Return the weight of OCR matches in the logit that maximizes top-1 accuracy."""
    paths = split.ocr_paths
    texts = [extract_text(path, content_hash) for path, content_hash in split.index_files(paths)]
    trials = []
    for pairs in split.build_text_queries(paths).values():
        queries, is_relevant = zip(*pairs, strict=True)
        image_logits = np.polyval(match_coefficients, split.compute_similarities(queries, paths))
        text_scores = np.array([score_text_matches(query, texts) for query in queries])
        trials.append((image_logits, text_scores, np.array(is_relevant)))

    def compute_accuracies(weight):
        accuracies = []
        for image_logits, text_scores, is_relevant in trials:
            top_indices = (image_logits + weight * text_scores).argmax(axis=1)
            accuracies.append(is_relevant[range(len(top_indices)), top_indices].mean())
        return accuracies

    return select_best([2, 4, 6, 8, 12, 16, 24], compute_accuracies)


def main():
    parser = create_parser(__doc__)
    add_encoder_option(parser)
    args = parser.parse_args()
    split = SearchSplit(args.data, "tuning", args.encoder)
    match_coefficients = fit_match_coefficients(split)
    values = {
        "name": args.encoder,
        "text_match_coefficients": match_coefficients,
        "word_match_logit": fit_text_weight(split, match_coefficients),
    }
    save_calibration("encoders", split.index.clip.signature, values)


if __name__ == "__main__":
    main()
