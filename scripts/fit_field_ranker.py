"""Fit the ranker of typed extraction, and write cvr_llm/documents/fields/ranker.npz.

The data are generated documents and the tuning half of SROIE. Each member of the ensemble is
trained without one fold of them. Its selections on that fold calibrate the confidence, and are
printed as the cross-validated accuracy. Receipts of one company are in one fold, and so is each
rare field: its accuracy estimates that of a field that training lacks.
"""

import gc
import pickle
import random
import sys
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import partial
from itertools import batched, groupby
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import minimize

from benchmarks.accuracy.forms.layouts import CHARACTER_WIDTH, generate_form
from benchmarks.accuracy.forms.queries import (
    CONCEPTS,
    Query,
    build_absent_query,
    build_field,
    build_other_question,
    load_receipts,
    sample_item_fields,
    sample_queries,
)
from benchmarks.accuracy.forms.values import (
    FOLD_COUNT,
    RARE_FIELDS,
    TUNING_LOCALES,
    VOCABULARY,
    ValueFactory,
)
from benchmarks.arguments import create_parser
from benchmarks.reporting import format_accuracy, print_row
from cvr_llm.documents.fields import ranker
from cvr_llm.documents.fields.candidates import Document, DocumentPage, normalize_text
from cvr_llm.documents.fields.extractor import describe_confidence
from cvr_llm.documents.fields.pairs import Pairs, RankerInputs, build_pairs
from cvr_llm.documents.fields.selection import list_scored_spans, select_value
from cvr_llm.documents.fields.sources import list_source_pages, read_document
from cvr_llm.documents.words import Word
from cvr_llm.models.text_encoder import get_text_encoder
from cvr_llm.storage.image_references import create_reference

PROJECTION_SIZE, RELATION_SIZE, HIDDEN_SIZE, SECOND_SIZE = 48, 16, 96, 32
LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 4e-3, 0.1, 0.2
DOCUMENTS_PER_STEP = 4
MIN_SAMPLING_RATE = 0.12
RECEIPT_REPEATS = 3  # in each epoch
RECEIPT_CONCEPTS = {"company": "vendor", "address": "vendor_address"}
# No till receipt has these. The benchmark asks for others.
ABSENT_FROM_RECEIPTS = [
    *("iban", "bic", "due_date", "tracking_number", "birth_date", "birth_place", "nationality"),
    *("passport_number", "occupation", "employer", "salary", "policy_number", "children"),
    *("shipping", "project", "start_date", "smoker", "marital_status"),
]


@dataclass
class Example:
    """A document's pairs. Each group of pairs competes in one softmax with a null candidate."""

    document: Document
    queries: list[Query]
    pairs: Pairs
    groups: torch.Tensor  # [pair]
    is_target: torch.Tensor  # [pair]
    is_absent: torch.Tensor  # [group]
    fold: int
    source: str


class EmbeddingCache:
    """Embeds each text once, also across runs if `path` is given."""

    def __init__(self, path):
        self.path = path
        self.embeddings = pickle.loads(path.read_bytes()) if path and path.exists() else {}

    def __call__(self, texts):
        if missing := [text for text in dict.fromkeys(texts) if text not in self.embeddings]:
            self.embeddings.update(
                zip(missing, get_text_encoder().embed_texts(missing), strict=True)
            )
        return np.array([self.embeddings[text] for text in texts])

    def save(self):
        if self.path:
            self.path.write_bytes(pickle.dumps(self.embeddings))


def convert_to_document(form, generator):
    """Return `form` as if it had been read. A third get the uneven boxes of OCR."""
    noise = 0.12 * (generator.random() < 0.33)
    pages = []
    for _, texts in groupby(form.texts, key=lambda text: text.page):
        words = []
        for span, text in enumerate(texts):
            x, step = text.x - text.align * text.width, text.size * CHARACTER_WIDTH
            half_height = text.size * generator.gauss(0.6, noise * 0.6)
            y = text.y + generator.gauss(0, noise * 5)
            for word in text.text.split():
                box = [x, y - half_height, x + len(word) * step, y + half_height]
                words.append(Word(text=word, box=box, layout_box=box, span=span))
                x += (len(word) + 1) * step
        pages.append(DocumentPage(words))
    return Document(pages)


def build_form_example(seed, embed):
    generator = random.Random(seed)
    form = generate_form(seed, generator.choice(TUNING_LOCALES))
    queries = sample_queries(form, generator, "tuning")
    factory = ValueFactory(generator, form.locale)
    for index, query in enumerate(queries):  # Some users name fields in the document's language.
        labels = (CONCEPTS | RARE_FIELDS).get(query.concept, {}).get("labels")
        if labels and generator.random() < 0.1 and not query.field.name.endswith("?"):
            field = replace(query.field, name=factory.translate(labels), description="")
            queries[index] = replace(query, field=field)
    item_fields = sample_item_fields(form, generator, "tuning") if generator.random() < 0.6 else {}
    queries += [Query(field, (), column) for column, field in item_fields.items()]
    document = convert_to_document(form, generator)
    return build_example(document, queries, embed, seed % FOLD_COUNT, "generated", form.items)


def build_receipt_example(path, references, embed):
    generator = random.Random(path.name)
    queries = list(references.values())
    for name, query in [*references.items()] * 3:
        key = RECEIPT_CONCEPTS.get(name, name)
        field = build_field(generator, key, query.field.type, "tuning", "receipt")
        queries.append(replace(query, field=field, concept="reworded"))
    company = normalize_text(references["company"].expected[0])
    fold = zlib.crc32(company[:6].encode()) % FOLD_COUNT
    rare_names = generator.sample(list(RARE_FIELDS)[fold::FOLD_COUNT], 4)
    for key in generator.sample(ABSENT_FROM_RECEIPTS, 4) + rare_names:
        queries.append(build_absent_query(generator, key, "tuning", "receipt"))
    queries.append(build_other_question(generator, list(VOCABULARY["amounts"]), "receipt"))
    document = read_document(list_source_pages([create_reference(str(path))]))
    return build_example(document, queries, embed, fold, "receipts")


def build_example(document, queries, embed, fold, source, items=()):
    pairs = build_pairs(document, [query.field for query in queries], embed)
    field_indices, candidate_indices = pairs.inputs.field_indices, pairs.inputs.candidate_indices
    group_ids, groups, is_target = {}, [], []
    for row, column, value in zip(field_indices, candidate_indices, pairs.values, strict=True):
        query, phrase = queries[row], document.candidates[column].phrases[0]
        position = (phrase.page_index, phrase.row_index) if query.field.is_repeated else None
        groups.append(group_ids.setdefault((row, position), len(group_ids)))
        if query.field.is_repeated:
            cells = [item[query.concept] for item in items if query.concept in item]
            is_target.append(any(is_cell(phrase, value, *cell) for cell in cells))
        else:
            is_target.append(query.is_correct(value))
    is_target = np.array(is_target)
    for row, query in enumerate(queries):
        indices = np.flatnonzero(field_indices == row)
        if query.expected and query.field.type == "string" and not is_target[indices].any():
            is_target[indices] = mark_nearest([pairs.values[i] for i in indices], query.expected[0])
    has_target = np.bincount(groups, is_target) > 0
    # A value that OCR lost is neither a target nor absent, and its group is not trained on.
    is_absent = ~has_target & [not queries[row].expected for row, _ in group_ids]
    tensors = map(torch.tensor, (groups, is_target, is_absent))
    return Example(document, queries, pairs, *tensors, fold, source)


def is_cell(phrase, value, expected, text):
    is_here = phrase.page_index == text.page and abs(phrase.y - text.y) < text.size / 2
    is_here = is_here and abs(phrase.left - (text.x - text.align * text.width)) < 1
    return is_here and value == (expected.text if expected.parsed is None else expected.parsed)


def mark_nearest(texts, reference):
    """Mark the texts that are `reference` with OCR errors."""
    matcher, ratios = SequenceMatcher(b=normalize_text(reference), autojunk=False), []
    for text in texts:
        matcher.set_seq1(normalize_text(text))
        ratios.append(matcher.ratio() if matcher.quick_ratio() > 0.8 else 0)
    return np.array(ratios) >= max(0.8, *ratios)


def create_weights(inputs):
    embedding_size, role_count = inputs.texts.shape[1], inputs.text_indices.shape[1]
    shapes = {
        "field": (embedding_size, PROJECTION_SIZE),
        "flags": (inputs.field_flags.shape[1], PROJECTION_SIZE),
        "text": (embedding_size, PROJECTION_SIZE),
        "product": (PROJECTION_SIZE, RELATION_SIZE),
        "text_only": (PROJECTION_SIZE, RELATION_SIZE),
        "similarities": (inputs.similarities.shape[2], RELATION_SIZE),
        "relation_bias": (RELATION_SIZE,),
        "roles": (role_count * RELATION_SIZE, HIDDEN_SIZE),
        "layout": (inputs.layout.shape[1], HIDDEN_SIZE),
        "gate": (PROJECTION_SIZE, HIDDEN_SIZE),
        "shift": (PROJECTION_SIZE, HIDDEN_SIZE),
        "option": (HIDDEN_SIZE,),
        "hidden_bias": (HIDDEN_SIZE,),
        "second": (HIDDEN_SIZE, SECOND_SIZE),
        "second_bias": (SECOND_SIZE,),
        "output": (SECOND_SIZE,),
        "output_bias": (1,),
    }
    weights = {
        name: torch.randn(shape) * shape[0] ** -0.5 * (not name.endswith("bias"))
        for name, shape in shapes.items()
    }
    weights["output_bias"] -= 5
    return {name: weight.requires_grad_() for name, weight in weights.items()}


def iter_rare_fields(example):
    """Yield the row and the flags of each rare field in `example`."""
    for row, query in enumerate(example.queries):
        if query.concept in RARE_FIELDS:
            yield row, example.pairs.inputs.field_flags[row].tobytes()


def swap_rare_embeddings(example, embeddings_by_flags, generator):
    """Return the inputs, with another rare field's embedding in place of each rare field's.

    The ranker then cannot memorize a rare field's labels, and must use the similarities.
    """
    fields = example.pairs.inputs.fields.copy()
    for row, flags in iter_rare_fields(example):
        fields[row] = generator.choice(embeddings_by_flags[flags])
    return example.pairs.inputs._replace(fields=fields)


def compute_loss(weights, example, inputs, sampling_rates):
    """Return the negative log-probability of the right values, summed over the groups.

    This is a sampled softmax. Each pair is included at its rate in `sampling_rates` [pair], which
    is then updated in place: an improbable pair is rarely scored again.
    """
    sample = torch.nonzero(torch.rand(len(sampling_rates)) < sampling_rates)[:, 0]
    groups, is_target = example.groups[sample], example.is_target[sample]
    inputs = RankerInputs(*map(torch.from_numpy, inputs))
    inputs = inputs._replace(
        # Hiding whole embeddings leaves the similarities, which also work for unseen words.
        fields=inputs.fields * (torch.rand(len(inputs.fields), 1) > DROPOUT / 2),
        texts=inputs.texts * (torch.rand(len(inputs.texts), 1) > DROPOUT / 2),
        field_indices=inputs.field_indices[sample],
        candidate_indices=inputs.candidate_indices[sample],
        option_similarities=inputs.option_similarities[sample],
    )
    fields, relations = ranker.relate_texts(weights, inputs)
    fields = torch.nn.functional.dropout(fields, DROPOUT)
    odds = ranker.compute_logits(weights, inputs, fields, relations).double().exp()
    weighted_odds = odds / sampling_rates[sample]
    zeros = torch.zeros(len(example.is_absent), dtype=torch.float64)
    right = zeros.index_add(0, groups, weighted_odds * is_target) + example.is_absent
    total = zeros.index_add(0, groups, weighted_odds) + 1
    probabilities = (odds / total[groups]).detach().float()
    sampling_rates[sample] = (30 * probabilities + is_target).clip(MIN_SAMPLING_RATE, 1)
    return -(right / total)[right > 0].log().sum()


def train_member(examples, epoch_count, seed):
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    generator, weights = random.Random(seed), create_weights(examples[0].pairs.inputs)
    epoch = examples + [e for e in examples if e.source == "receipts"] * (RECEIPT_REPEATS - 1)
    schedule = [e for _ in range(epoch_count) for e in generator.sample(epoch, len(epoch))]
    rates = {id(e): (e.is_target + 2 * MIN_SAMPLING_RATE).clip(max=1) for e in examples}
    embeddings_by_flags = defaultdict(list)
    for example in examples:
        for row, flags in iter_rare_fields(example):
            embeddings_by_flags[flags].append(example.pairs.inputs.fields[row])
    step_count = len(schedule) // DOCUMENTS_PER_STEP
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=WEIGHT_DECAY, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, step_count + 1, pct_start=0.1
    )
    for index, example in enumerate(schedule, 1):
        inputs = swap_rare_embeddings(example, embeddings_by_flags, generator)
        compute_loss(weights, example, inputs, rates[id(example)]).backward()
        if index % DOCUMENTS_PER_STEP == 0:
            torch.nn.utils.clip_grad_norm_(weights.values(), 1)
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
    return {name: weight.detach().numpy() for name, weight in weights.items()}


def fit_familiarity(examples):
    """Return a ridge regression from a field's embedding to 0 if it is rare or composed, else 1."""
    rows = {
        vector.tobytes(): (vector, query.concept in RARE_FIELDS or " " in query.concept)
        for example in examples
        for query, vector in zip(example.queries, example.pairs.inputs.fields, strict=True)
    }
    vectors, is_novel = map(np.array, zip(*rows.values(), strict=True))
    # There is no intercept, so the prediction for a field unlike all of these shrinks to 0.
    gram = vectors.T @ vectors + np.eye(vectors.shape[1])
    return np.linalg.solve(gram, vectors.T @ ~is_novel).astype(np.float32)


def cross_validate(members, examples):
    """Yield (example, query, selection, novelty), from the member not trained on the example."""
    for example in examples:
        member = ranker.Ranker([members[example.fold]], None)
        logits = member.score_pairs(example.pairs.inputs)
        novelties = member.estimate_novelty(example.pairs.inputs)
        fields = [query.field for query in example.queries]
        spans = list_scored_spans(example.document, fields, example.pairs, logits)
        for query, novelty in zip(example.queries, novelties, strict=True):
            if not query.field.is_repeated:
                yield example, query, select_value(spans[query.field]), novelty


def fit_calibration(results):
    """Fit the logistic regression. Receipts, rare fields and the rest have equal total weights."""
    # A receipt never has a rare field, which would make every null for one look certain.
    results = [r for r in results if r[0].source != "receipts" or r[1].concept not in RARE_FIELDS]
    features = np.array([describe_confidence(e.document, s, n) for e, _, s, n in results], float)
    signs = np.array([1 if query.is_correct(s.value) else -1 for _, query, s, _ in results])
    subsets = [(example.source, query.concept in RARE_FIELDS) for example, query, *_ in results]
    sizes = Counter(subsets)
    sample_weights = np.array([1 / sizes[subset] for subset in subsets])

    def compute_nll(weights):
        return sample_weights @ np.logaddexp(0, -signs * (features @ weights))

    return minimize(compute_nll, np.zeros(features.shape[1])).x


def print_accuracy(results):
    outcomes = defaultdict(list)
    for example, query, selection, _ in results:
        subset = query.concept if example.source == "receipts" else query.field.type
        source = example.source + ", rare fields" * (query.concept in RARE_FIELDS)
        outcomes[source, subset if query.expected else "absent"].append(
            query.is_correct(selection.value)
        )
    for key, values in sorted(outcomes.items()):
        print_row(*key, len(values), format_accuracy(values))


def load_or_compute(directory, name, compute):
    """Return `compute()`, or its checkpoint `name` if `directory` has one."""
    if directory is None:
        return compute()
    path = directory / f"{name}.pkl"
    if path.exists():
        return pickle.loads(path.read_bytes())
    result = compute()
    path.with_suffix(".tmp").write_bytes(pickle.dumps(result))
    path.with_suffix(".tmp").rename(path)
    return result


def build_form_examples(seeds, embed):
    return [build_form_example(seed, embed) for seed in seeds]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--documents", type=int, default=1400, help="how many to generate")
    parser.add_argument("--epochs", type=int, default=9)
    parser.add_argument("--checkpoints", type=Path, help="existing directory to resume from")
    arguments = parser.parse_args()
    directory = arguments.checkpoints
    sys.setrecursionlimit(100_000)  # pickle recurses through the phrases' neighbours
    gc.disable()  # The examples are millions of objects, which live until the process exits.
    embed = EmbeddingCache(directory and directory / "embeddings.pkl")
    receipts = load_receipts(arguments.data, "tuning")
    examples = [build_receipt_example(*receipt, embed) for receipt in receipts.items()]
    for seeds in batched(range(arguments.documents), 100, strict=False):
        build = partial(build_form_examples, seeds, embed)
        examples += load_or_compute(directory, f"documents-{seeds[0]}-{seeds[-1]}", build)
    embed.save()
    members = []
    for fold in range(FOLD_COUNT):
        subset = [example for example in examples if example.fold != fold]
        train = partial(train_member, subset, arguments.epochs, seed=fold)
        weights = load_or_compute(directory, f"member-{fold}", train)
        members.append(weights | {"familiarity": fit_familiarity(subset)})
    save_ranker(members, examples)


def save_ranker(members, examples):
    results = list(cross_validate(members, examples))
    print_accuracy(results)
    arrays = {name: np.array([m[name] for m in members], np.float16) for name in members[0]}
    np.savez_compressed(ranker.WEIGHTS_PATH, calibration=fit_calibration(results), **arrays)


if __name__ == "__main__":
    main()
