"""Measure the top-1 accuracy of `cvr find` and its no-match threshold, on the reporting splits."""

import re
from pathlib import Path

import numpy as np

from benchmarks.accuracy.embedded_sets import load_split
from benchmarks.arguments import add_encoder_option, create_parser
from benchmarks.inputs import read_jsonl
from benchmarks.reporting import format_accuracy, print_row
from cvr_llm.classification.labels import humanize_label
from cvr_llm.graphs.search import graph
from cvr_llm.models.calibration.profiles import get_encoder_calibration

DATASET_NAMES = ("coco-tags", "imagenet200", "caltech101", "flowers102", "dtd10")
OCR_SAMPLE_SIZES = {"sroie": 80, "mmvet": 30, "coco": 50}  # of both splits together


class SearchSplit:
    """The images and queries of the "tuning" or "reporting" split."""

    def __init__(self, data_directory, split, encoder):
        self.datasets = {
            name: load_split(data_directory, name, split, data_directory, clip=encoder)
            for name in DATASET_NAMES
        }
        self.index = self.datasets["coco-tags"].settings.index
        self.captions = {
            str(data_directory / row["image"].removeprefix("../")): row["captions"][0]
            for row in read_jsonl(data_directory / "coco-captions" / "items.jsonl")
        }
        self.shop_names = {
            str(data_directory / "sroie" / row["images"][0]): row["references"][0]
            for row in read_jsonl(data_directory / "sroie" / "items.jsonl")
            if row["subset"] == "company"
        }
        self.ocr_paths = []  # the images that are searched with `--text`
        for name, size in OCR_SAMPLE_SIZES.items():
            paths = sorted(map(str, (data_directory / name).glob("images/*")))
            paths = paths or list(self.captions)
            self.ocr_paths += paths[:size][split == "reporting" :: 2]

    def index_files(self, paths):
        """Return (path, content hash) pairs."""
        return list(zip(paths, self.index.add_files(paths), strict=True))

    def compute_similarities(self, queries, paths):
        """Return each query's cosine similarity to each file's best tile. [queries, paths]"""
        query_embeddings = self.index.clip.embed_texts(queries)
        file_embeddings = self.index.embed_files(self.index_files(paths))
        return np.array([(tiles @ query_embeddings.T).max(axis=0) for tiles in file_embeddings]).T

    def iter_max_similarities(self):
        """Yield a query set's name and three arrays of each query's maximum similarity.

        The maxima are over the query's dataset, over that dataset without the relevant files, and
        over an unrelated dataset.
        """
        coco_paths = [str(Path(path).resolve()) for path in self.datasets["coco-tags"].paths]
        captions = [self.captions[path] for path in coco_paths]
        query_sets = {"captions": (captions, coco_paths, np.eye(len(captions), dtype=bool))}
        for name, dataset in self.datasets.items():
            queries = list(map(humanize_label, dataset.labels))
            query_sets[name] = queries, dataset.paths, dataset.target_matrix.T
        for name, (queries, paths, is_relevant) in query_sets.items():
            similarities = self.compute_similarities(queries, paths)
            unrelated_paths = self.datasets["flowers102"].paths
            if name in ("flowers102", "dtd10"):
                unrelated_paths = coco_paths
            yield (
                name,
                similarities.max(axis=1)[is_relevant.any(axis=1)],
                np.where(is_relevant, -1, similarities).max(axis=1),
                self.compute_similarities(queries, unrelated_paths).max(axis=1),
            )

    def build_text_queries(self, paths):
        """Return {query type: [(query, whether each of `paths` is relevant), ...]}."""
        shop_names = [self.shop_names[path] for path in paths if path in self.shop_names]
        normalized_names = [_normalize(self.shop_names.get(path, "")) for path in paths]

        def match_shops(query):
            return query, [_normalize(query) in name for name in normalized_names]

        return {
            "shop name": [match_shops(name) for name in shop_names],
            "first two words": [match_shops(" ".join(name.split()[:2])) for name in shop_names],
            "caption": [
                (self.captions[path], [path == candidate for candidate in paths])
                for path in paths
                if path in self.captions
            ],
        }


def _normalize(text):
    return re.sub(r"\W", "", text.casefold())


def report_rejection(split):
    coefficients = get_encoder_calibration(split.index.clip.signature).text_match_coefficients
    print_row("No match reported", "With relevant files", "Without them", "In another dataset")
    for name, *maxima in split.iter_max_similarities():
        rejections = [np.polyval(coefficients, similarities) < 0 for similarities in maxima]
        print_row(name, *(f"{format_accuracy(rows)} of {len(rows)}" for rows in rejections))


def report_text_search(split, encoder):
    # The tuning split's receipts are distractors, but never targets.
    receipts = sorted(split.shop_names)[: OCR_SAMPLE_SIZES["sroie"]]
    paths = sorted({*split.ocr_paths, *receipts})
    all_queries = split.build_text_queries(paths)
    print_row(f"Top-1 among {len(paths)} files", "Queries", "Default", "--text")
    for query_type, queries in split.build_text_queries(split.ocr_paths).items():
        is_relevant, cells = dict(all_queries[query_type]), []
        for read_text in (False, True):
            context, outcomes = {"clip": encoder, "read_text": read_text}, []
            for query, _ in queries:
                matches = graph.invoke({"paths": paths, "text": query}, context=context)["matches"]
                outcomes.append(is_relevant[query][paths.index(matches[0]["path"])])
            cells.append(format_accuracy(outcomes))
        print_row(query_type, len(queries), *cells)


def main():
    parser = create_parser(__doc__)
    add_encoder_option(parser)
    args = parser.parse_args()
    split = SearchSplit(args.data, "reporting", args.encoder)
    report_rejection(split)
    report_text_search(split, args.encoder)


if __name__ == "__main__":
    main()
