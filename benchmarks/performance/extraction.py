"""CPU time and peak memory of `cvr extract`, each run in a new process with no cached result.

"receipts" extracts four fields from SROIE receipts. "questions" asks the same as four questions
with `ask --each`, in the checkout `--baseline`. "pages" extracts from PDFs of 5 and 50 pages.
Run a job twice with one `--converted`, because the first run includes the models' conversion.
"""

import resource
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.accuracy.extraction import write_pdf
from benchmarks.accuracy.forms.layouts import Form, generate_form
from benchmarks.accuracy.forms.queries import RECEIPT_TYPES, load_receipts
from benchmarks.arguments import create_parser
from benchmarks.inputs import read_jsonl
from benchmarks.performance import timing
from benchmarks.reporting import print_row

FIELD_OPTIONS = [f"--field={name}:{field_type}" for name, field_type in RECEIPT_TYPES.items()]


def print_measurement(title, *command):
    timing.clear_cached_results()
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    measurement = timing.measure_command(*command)
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
    print_row(title, f"{cpu_seconds:.1f} CPU s", f"{measurement.peak_megabytes:.0f} MB")


def write_long_pdf(path, page_count):
    """Write the first page of each of `page_count` different documents."""
    texts = [
        text._replace(page=seed)
        for seed in range(page_count)
        for text in generate_form(seed, "en_GB").texts
        if text.page == 0
    ]
    write_pdf(Form("document", "en_GB", texts), path)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("job", choices=["receipts", "questions", "pages"])
    parser.add_argument("--converted", type=Path, required=True, help="directory of ONNX exports")
    parser.add_argument("--baseline", type=Path, default=timing.REPOSITORY, help="checkout")
    parser.add_argument("--count", type=int, default=2, help="number of receipts")
    arguments = parser.parse_args()
    paths = sorted(load_receipts(arguments.data, "reporting"))[: arguments.count]
    extract = [*timing.get_cvr_command(), "extract", *FIELD_OPTIONS]
    with TemporaryDirectory() as directory:
        timing.set_empty_home(Path(directory, "home"), arguments.converted.resolve())
        if arguments.job == "receipts":
            print_measurement(f"extract, {len(paths)} receipts", *extract, *paths)
        elif arguments.job == "questions":
            rows = read_jsonl(arguments.data / "sroie" / "items.jsonl")
            questions = [
                f"--question={text}" for text in dict.fromkeys(r["question"] for r in rows)
            ]
            ask = [*timing.get_cvr_command(arguments.baseline.resolve()), "ask", "--each"]
            print_measurement(f"ask --each, {len(paths)} receipts", *ask, *questions, *paths)
        else:
            for page_count in (5, 50):
                write_long_pdf(path := Path(directory, f"{page_count}.pdf"), page_count)
                print_measurement(f"extract, {page_count} pages", *extract, path)


if __name__ == "__main__":
    main()
