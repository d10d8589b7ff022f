"""Accuracy and confidence of typed extraction with the embedded models.

A string is right if it equals the reference, ignoring case, spaces and punctuation. Numbers and
dates must have the same value. Receipts are SROIE's. The generated documents are PDFs with a text
layer. For reporting they add languages, label styles, field names and fields that tuning lacks.
"""

import random
from collections import defaultdict
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from scipy.stats import mannwhitneyu

from benchmarks.accuracy.forms.layouts import PAGE_WIDTH, generate_form
from benchmarks.accuracy.forms.queries import (
    CONCEPTS,
    Query,
    load_receipts,
    sample_item_fields,
    sample_queries,
)
from benchmarks.accuracy.forms.values import HELD_OUT_LOCALES, TUNING_LOCALES
from benchmarks.arguments import create_parser
from benchmarks.inputs import read_jsonl
from benchmarks.reporting import format_accuracy, print_row
from cvr_llm.documents.fields.extractor import extract_value
from cvr_llm.documents.fields.schema import Field
from cvr_llm.documents.fields.sources import list_source_pages, read_document
from cvr_llm.storage.image_references import create_reference

FIRST_SEEDS = {"tuning": 100_000, "reporting": 200_000}  # Training uses smaller seeds.
# No receipt has these fields, and training never asks a receipt for them.
ABSENT_FIELDS = [
    Field("contract number"),
    Field("doctor"),
    Field("flight number"),
    Field("arrival date", "date"),
    Field("monthly rent", "number"),
    Field("interest rate", "number"),
]
HIGH_CONFIDENCE = 0.9


class Outcome(NamedTuple):
    document: str
    query: Query
    value: object
    confidence: float

    @property
    def is_correct(self):
        return self.query.is_correct(self.value)


def run_queries(path, queries, item_fields=None):
    """Return the `Outcome` of each query, and the line items."""
    children = {str(index): query.field for index, query in enumerate(queries)}
    if item_fields:
        item = Field("", "object", children=item_fields, is_repeated=True)
        children["items"] = Field("items", "array", children={"items": item})
    document = read_document(list_source_pages([create_reference(str(path))]))
    result = extract_value(document, Field("", "object", children=children))
    outcomes = [
        Outcome(path.name, query, result.value[key], result.evidence[key]["confidence"])
        for key, query in zip(children, queries, strict=False)
    ]
    return outcomes, result.value.get("items", [])


def evaluate_receipts(arguments):
    rows = read_jsonl(arguments.data / "sroie" / "items.jsonl")
    questions = {row["subset"]: row["question"] for row in rows}
    groups = defaultdict(list)
    for path, fields in load_receipts(arguments.data, arguments.split).items():
        queries = [*fields.values(), *(Query(field, (), "absent") for field in ABSENT_FIELDS)]
        queries += [replace(query, field=Field(questions[name])) for name, query in fields.items()]
        for outcome in run_queries(path, queries)[0]:
            if outcome.query.field.name.endswith("?"):
                groups["the four as questions"].append(outcome)
            else:
                groups[outcome.query.concept].append(outcome)
                groups["the four fields"] += [outcome] * bool(outcome.query.expected)
    return groups


def write_pdf(form, path):
    height = max(text.y for text in form.texts) + 30
    settings = {"pdf.fonttype": 42, "text.parse_math": False}
    with matplotlib.rc_context(settings), PdfPages(path, metadata={"CreationDate": None}) as pdf:
        for _, texts in groupby(form.texts, key=lambda text: text.page):
            figure = Figure((PAGE_WIDTH / 72, height / 72))
            figure.patch.set_visible(False)
            for text in texts:
                position = (text.x / PAGE_WIDTH, 1 - text.y / height)
                alignment = ("left", "center", "right")[int(2 * text.align)]
                figure.text(*position, text.text, size=0.92 * text.size, ha=alignment)
            pdf.savefig(figure)


def evaluate_forms(arguments, directory):
    groups, split = defaultdict(list), arguments.split
    for seed in range(FIRST_SEEDS[split], FIRST_SEEDS[split] + arguments.count):
        generator, is_new_language = random.Random(-seed), split == "reporting" and seed % 2
        locale = generator.choice(HELD_OUT_LOCALES if is_new_language else TUNING_LOCALES)
        form = generate_form(seed, locale, is_held_out=split == "reporting")
        write_pdf(form, path := directory / f"{seed}.pdf")
        item_fields = sample_item_fields(form, generator, split)
        outcomes, items = run_queries(path, sample_queries(form, generator, split), item_fields)
        language = "unseen languages" if is_new_language else "seen languages"
        for outcome in outcomes:
            # A user sees the result, not the reference, so these groups measure the calibration.
            result_type = "null" if outcome.value is None else "a value"
            groups[f"returned {result_type}, {language}"].append(outcome)
            if not outcome.query.expected:
                groups[f"absent, {language}"].append(outcome)
            elif CONCEPTS.get(outcome.query.concept, {}).get("reporting"):
                groups[f"unseen fields, {language}"].append(outcome)
            else:
                groups[f"seen fields, {language}"].append(outcome)
        groups["all of these"] += outcomes
        groups[f"line item cells, {language}"] += compare_items(path, form, item_fields, items)
    return groups


def compare_items(path, form, fields, items):
    """Yield an outcome for each cell, by position: an extra or missing row spoils those below."""
    for index in range(max(len(form.items), len(items))):
        cells = form.items[index] if index < len(form.items) else {}
        for column, field in fields.items():
            value = items[index][column] if index < len(items) else None
            printed = cells[column][0] if column in cells else None
            if printed or value is not None:
                expected = (printed.parsed or printed.text,) if printed else ()
                yield Outcome(path.name, Query(field, expected, column), value, None)


def compute_auroc(outcomes):
    right = [outcome.confidence for outcome in outcomes if outcome.is_correct]
    wrong = [outcome.confidence for outcome in outcomes if not outcome.is_correct]
    if not (right and wrong):
        return np.nan
    return mannwhitneyu(right, wrong, method="asymptotic").statistic / len(right) / len(wrong)


def format_auroc(outcomes):
    """Format the AUROC with a 95% bootstrap interval over documents."""
    documents = [list(group) for _, group in groupby(outcomes, lambda outcome: outcome.document)]
    generator = random.Random(0)
    samples = (generator.choices(documents, k=len(documents)) for _ in range(200))
    estimates = [compute_auroc([o for group in sample for o in group]) for sample in samples]
    low, high = np.nanpercentile(estimates, [2.5, 97.5])
    return f"{compute_auroc(outcomes):.2f} ({low:.2f} to {high:.2f})"


def print_results(groups, show_errors):
    print_row("Fields", "Count", "Right, %", "AUROC", "Count at 0.9 or more", "Right there, %")
    for name, outcomes in sorted(group for group in groups.items() if group[1]):
        cells = [name, len(outcomes), format_accuracy([o.is_correct for o in outcomes])]
        if outcomes[0].confidence is not None and not all(o.is_correct for o in outcomes):
            confident = [o.is_correct for o in outcomes if o.confidence >= HIGH_CONFIDENCE]
            cells += [
                format_auroc(outcomes),
                len(confident),
                confident and format_accuracy(confident),
            ]
        print_row(*cells)
    errors = {id(o): o for outcomes in groups.values() for o in outcomes if not o.is_correct}
    for document, query, value, confidence in errors.values() if show_errors else []:
        print(document, query.field.name, query.expected[:1], repr(value), confidence)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("documents", choices=["receipts", "generated"])
    parser.add_argument("--split", choices=["tuning", "reporting"], default="reporting")
    parser.add_argument("--count", type=int, default=80, help="number of generated documents")
    parser.add_argument("--errors", action="store_true", help="print every wrong value")
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        if arguments.documents == "receipts":
            groups = evaluate_receipts(arguments)
        else:
            groups = evaluate_forms(arguments, Path(directory))
    print_results(groups, arguments.errors)


if __name__ == "__main__":
    main()
