"""Fit the rule planner's calibration on the tuning split, and write it to profiles.json."""

import argparse
import json
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from benchmarks.accuracy import question_sets
from benchmarks.inputs import read_jsonl
from benchmarks.reporting import format_accuracy
from cvr_llm.agent.reasoning.auto.context import PlannerContext
from cvr_llm.agent.reasoning.auto.counting import compute_count_features
from cvr_llm.agent.reasoning.auto.features import compute_features
from cvr_llm.agent.reasoning.auto.open_questions import answer_open_question
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.arrays import log_softmax
from cvr_llm.models import calibration, detector, registry
from cvr_llm.models.calibration.profiles import AgentCalibration
from cvr_llm.models.calibration.router import QUESTION_TYPES
from cvr_llm.models.calibration.signature import get_model_signature
from cvr_llm.parallel import map_ordered
from cvr_llm.storage.image_references import create_reference, get_lazy_image
from cvr_llm.tools.registry import TOOLS

CALIBRATION_DIRECTORY = Path(calibration.__file__).parent
SETTINGS = ReasoningSettings()
TOOLS_BY_NAME = {tool.name: tool for tool in TOOLS}
CANDIDATE_FEATURES = {
    "plain": ["letter_logprob", "reply_logprob", "clip_option", "clip_question_option"],
    "verify": ["reply_logprob"],
    "caption": [
        "letter_logprob",
        "scaled_reply_logprob",
        "clip_option",
        "clip_question_option",
        "presence_logit",
    ],
    "position": ["letter_logprob", "reply_logprob", "option_in_region"],
    "background": ["letter_logprob", "reply_logprob", "region_margin", "height"],
    "side": ["letter_logprob", "reply_logprob", "subject_in_region"],
    "negative": ["presence_logit", "clip_option"],
}
RIDGE_PENALTIES = (30, 100, 300, 1000, 3000)
PRIOR_PENALTY = 4.0
MIN_WEIGHT = 0.05
MAX_WEIGHT = 9


def build_context(item):
    return PlannerContext(item, list(map(create_reference, item.images)), SETTINGS)


def run_plan(context, plan):
    """Run the generator `plan` outside the graph. Return its value and its last tool results."""

    def execute_call(call):
        config = context.tool_context.add_to_config({})
        return TOOLS_BY_NAME[call["name"]].invoke(call | {"id": "", "type": "tool_call"}, config)

    results = None
    try:
        while True:
            results = map_ordered(execute_call, plan.send(results))
    except StopIteration as stop:
        return stop.value, results


def compute_cross_entropy(weights, samples):
    """Sum the softmax loss over `samples`: pairs of [features, candidates] and a target index."""
    return -sum(log_softmax(weights @ features)[target] for features, target in samples)


def count_correct(weights, samples):
    return sum(int((weights @ features).argmax() == target) for features, target in samples)


def fit_router(_data_directory):
    """Fit the question router on this repository's model-labelled questions."""
    rows = read_jsonl(question_sets.QUESTIONS_DIRECTORY / "kinds.jsonl")
    targets = np.array([QUESTION_TYPES.index(row["kind"]) for row in rows])
    questions = [row["question"] for row in rows]
    embeddings = np.array(map_ordered(SETTINGS.get_model("viewer").embed_text, questions))
    weights, held_out_scores = fit_ridge(embeddings, np.eye(len(QUESTION_TYPES))[targets])

    predictions = held_out_scores.argmax(axis=1)
    print(f"Leave-one-out accuracy on {len(rows)}: {format_accuracy(predictions == targets)}")
    confusions = Counter(
        (QUESTION_TYPES[target], QUESTION_TYPES[prediction])
        for target, prediction in zip(targets, predictions, strict=True)
        if target != prediction
    )
    print("Confusions:", confusions)
    file_name = f"{SETTINGS.viewer.rpartition('/')[2]}.npy"
    np.save(CALIBRATION_DIRECTORY / file_name, weights.astype(np.float32))
    return {"router": file_name}


def fit_language_probe(_data_directory):
    """Fit the probe that tells English from other languages, on model-labelled questions."""
    router_rows = read_jsonl(question_sets.QUESTIONS_DIRECTORY / "kinds.jsonl")
    rows = read_jsonl(question_sets.QUESTIONS_DIRECTORY / "languages.jsonl")
    rows += [row for row in router_rows if "english" in row][::4]
    rows += [row for row in router_rows if "english" not in row][::16]
    targets = np.array([int(row.get("english", True)) for row in rows])
    questions = np.array([row["question"] for row in rows])
    embeddings = np.array(map_ordered(SETTINGS.get_model("viewer").embed_text, questions.tolist()))
    weights, held_out_scores = fit_ridge(embeddings, np.eye(2)[targets])

    is_correct = held_out_scores.argmax(axis=1) == targets
    for target, name in enumerate(["other languages", "English"]):
        results = is_correct[targets == target]
        print(f"Leave-one-out accuracy on {len(results)} in {name}: {format_accuracy(results)}")
    print("Errors:", questions[~is_correct].tolist())
    file_name = f"{SETTINGS.viewer.rpartition('/')[2]}-language.npy"
    np.save(CALIBRATION_DIRECTORY / file_name, weights.astype(np.float32))
    return {"language_probe": file_name}


def fit_ridge(embeddings, targets):
    """Fit ridge regression, with the penalty chosen by leave-one-out error.

    Returns:
        The weights [d + 1, classes], ending in the bias, and the leave-one-out scores [n, classes].
    """
    mean, std, target_mean = embeddings.mean(axis=0), embeddings.std(axis=0), targets.mean(axis=0)
    inputs = (embeddings - mean) / std

    def solve(penalty):
        projection = np.linalg.solve(inputs.T @ inputs + penalty * np.eye(len(mean)), inputs.T)
        leverage = (inputs * projection.T).sum(axis=1, keepdims=True) + 1 / len(inputs)
        weights = projection @ (targets - target_mean)
        return weights, (inputs @ weights + target_mean - leverage * targets) / (1 - leverage)

    fits = map(solve, RIDGE_PENALTIES)
    weights, held_out_scores = min(fits, key=lambda fit: np.mean((fit[1] - targets) ** 2))
    weights /= std[:, None]
    return np.vstack([weights, target_mean - mean @ weights]), held_out_scores


def fit_features(data_directory):
    """Fit the multiple-choice feature weights of each question type."""
    items = [
        item
        for mix, size in [("choice", 120), ("own", 99), ("hard", 30)]
        for _, item in question_sets.sample_items(data_directory, mix, "tuning", size)
        if item.options
    ]

    def build_sample(item):
        context = build_context(item)
        question_type = context.question_type
        if question_type not in CANDIDATE_FEATURES:
            question_type = "plain"
        plan = compute_features(
            context, {"question": item.question}, CANDIDATE_FEATURES[question_type]
        )
        features, _ = run_plan(context, plan)
        return question_type, (np.array(list(features.values())), item.answer[0])

    samples_by_type = defaultdict(list)
    for question_type, sample in map_ordered(build_sample, items, 8):
        samples_by_type[question_type].append(sample)
    return {
        "encoder": registry.get_clip_model(SETTINGS.clip).signature,
        "feature_weights": {
            question_type: fit_feature_weights(question_type, samples)
            for question_type, samples in samples_by_type.items()
        },
    }


def fit_feature_weights(question_type, samples):
    """Fit softmax regression with an L2 penalty towards the default weights."""
    names = CANDIDATE_FEATURES[question_type]
    defaults = AgentCalibration().feature_weights
    prior = np.array(
        [defaults.get(question_type, defaults["plain"]).get(name, 0) for name in names]
    )

    def compute_loss(weights):
        penalty = PRIOR_PENALTY * np.sum((weights - prior) ** 2)
        return compute_cross_entropy(weights, samples) + penalty

    # Fix the signs, because the model-written questions would reward avoiding the obvious option.
    sign = -1 if question_type == "negative" else 1
    bounds = [sorted([0, sign * MAX_WEIGHT])] * len(names)
    weights = minimize(compute_loss, prior, bounds=bounds).x.round(2)
    weights[np.abs(weights) < MIN_WEIGHT] = 0
    variants = {"all": weights} | dict(zip(names, sign * np.eye(len(names)), strict=True))
    correct_counts = {name: count_correct(variant, samples) for name, variant in variants.items()}
    print(f"{question_type}: correct of {len(samples)}: {correct_counts}")
    return {name: weight for name, weight in zip(names, weights.tolist(), strict=True) if weight}


def fit_confidence(data_directory):
    """Fit Platt scaling for open answers from the pixels, and for those from extracted text."""
    identity = {"viewer_confidence": (1, 0), "text_confidence": (1, 0)}
    items = [item for _, item in question_sets.sample_items(data_directory, "open", "tuning", 72)]
    items += question_sets.sample_open_items(data_directory, "tuning", 120)  # easier questions
    items = [item for item in items if build_context(item).question_type != "count"]

    def build_sample(item):
        context = build_context(item)
        vars(context)["calibration"] = context.calibration.model_copy(update=identity)
        prediction, _ = run_plan(context, answer_open_question(context))
        field = None  # Extracted spans and answers about figures are not fitted here.
        if prediction["explanation"].startswith("The reasoner"):
            field = "text_confidence"
        elif prediction["explanation"].startswith("The viewer") and prediction.get("calibrated"):
            field = "viewer_confidence"
        return field, prediction["confidence"], question_sets.is_correct(item, prediction)

    def compute_loss(logprobs, signs, coefficients):
        slope, intercept = coefficients
        log_loss = np.logaddexp(0, -signs * (slope * logprobs + intercept)).sum()
        return log_loss + (slope - 1) ** 2 + intercept**2 / 4

    samples_by_field = defaultdict(list)
    for field, confidence, is_correct in map_ordered(build_sample, items, 4):
        if field and confidence is not None:
            samples_by_field[field].append((confidence, is_correct))
    values = {}
    for field, samples in samples_by_field.items():
        confidences, is_correct = np.array(samples).T
        logprobs = np.log(confidences / (1 - confidences))  # Inverts the identity calibration.
        result = minimize(partial(compute_loss, logprobs, 2 * is_correct - 1), [1, 0])
        values[field] = result.x.round(2).tolist()
        print(f"{field}: {is_correct.sum():.0f} of {len(is_correct)} correct")
    return values


def fit_counting(data_directory):
    """Fit the weights of the viewer's and the detector's counts."""
    pairs = question_sets.sample_items(data_directory, "open", "tuning", 120)
    items = [item for dataset_name, item in pairs if dataset_name == "coco-count"]

    def build_sample(item):
        context = build_context(item)
        evidence, _ = run_plan(context, compute_count_features(context))
        return evidence and (evidence[0], int(item.references[0]))

    samples = list(filter(None, map_ordered(build_sample, items, 4)))

    def compute_loss(weights):
        return compute_cross_entropy(weights, samples) + np.sum((weights - 1) ** 2) / 2

    weights = minimize(compute_loss, np.ones(2)).x.round(2)
    for name, variant in [("viewer", [1, 0]), ("detector", [0, 1]), ("both", weights)]:
        print(f"{name}: {count_correct(variant, samples)} of {len(samples)} correct")
    return {"count_weights": weights.tolist()}


def fit_absence_threshold(data_directory):
    """Find the 2nd percentile of the detector's logits for objects that COCO images contain."""
    directory = data_directory / "coco-tags"
    rows = map(json.loads, (directory / "items.jsonl").read_text().splitlines())
    tuning_rows = [row for row in rows if question_sets.get_split(row["image"]) == "tuning"]
    logits = []
    for row in tuning_rows[:80]:
        result = detector.detect_objects(get_lazy_image(create_reference(directory / row["image"])))
        logits += [result["presence"][label] for label in row["labels"]]
    print(len(logits), "objects")
    return {"absence_threshold": round(float(np.quantile(logits, 0.02)), 1)}


FITTERS = {
    "router": fit_router,
    "language": fit_language_probe,
    "features": fit_features,
    "counting": fit_counting,
    "confidence": fit_confidence,
    "absence": fit_absence_threshold,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    parser.add_argument("target", choices=FITTERS, help="which values to fit")
    args = parser.parse_args()

    values = FITTERS[args.target](args.data.absolute())
    path = CALIBRATION_DIRECTORY / "profiles.json"
    profiles = json.loads(path.read_text())
    signature = get_model_signature(SETTINGS.viewer)
    profiles["agents"].setdefault(signature, {"name": SETTINGS.viewer}).update(values)
    path.write_text(json.dumps(profiles, indent=2) + "\n")
    print(values)


if __name__ == "__main__":
    main()
