"""A simulated user of `cvr review`, who answers with the dataset's target labels."""

import numpy as np

from cvr_llm.classification.few_shot.examples import Example
from cvr_llm.servers.review.prediction_table import PredictionTable


class SimulatedReviewer:
    """Reviews `rows` of an `EmbeddedDataset`. The methods' rows index `self.table`."""

    def __init__(self, dataset, rows=slice(None)):
        paths = np.array(dataset.paths)[rows].tolist()
        hashes = dataset.settings.index.add_files(paths)
        self.paths = dict(zip(hashes, paths, strict=True))
        self.table = PredictionTable(dataset.create_context(), self.paths)
        table_order = [hashes.index(content_hash) for content_hash in self.table.hashes]
        self.targets = dataset.targets[rows][table_order]
        self.baseline = self.apply_corrections([])

    def configure(self, config):
        """Set the few-shot learner's hyperparameters, and return this reviewer."""
        self.table.classifier.learner.config = config
        return self

    def apply_corrections(self, rows):
        """Correct exactly `rows`, and return which predictions are correct: [n], or [n, c] tags."""
        examples = map(self._create_example, rows)
        self.table.apply_examples({example.hash: example for example in examples})
        label_matrix = self.table.label_matrix
        if self.targets.ndim == 2:
            return label_matrix[:, :-1] == self.targets
        return label_matrix[np.arange(len(label_matrix)), self.targets]

    def select_queries(self, count, batch_size=1):
        """Return the first `count` rows in review order, which is recomputed after each batch."""
        rows = []
        while len(rows) < count:
            self.apply_corrections(rows)
            order = np.argsort(self.table.get_review_order_keys(), kind="stable")
            rows += order[:batch_size].tolist()
        return rows[:count]

    def evaluate_remaining(self, rows):
        """Return which of the other files are correct, before and after `rows` are corrected."""
        after = self.apply_corrections(rows)
        return np.delete(self.baseline, rows, axis=0), np.delete(after, rows, axis=0)

    def compute_gain(self, rows):
        before, after = self.evaluate_remaining(rows)
        return after.mean() - before.mean()

    def _create_example(self, row):
        content_hash, target = self.table.hashes[row], self.targets[row]
        labels = dict(enumerate(target.tolist())) if target.ndim else {int(target): True}
        embedding = self.table.embeddings[row]
        return Example(content_hash, embedding, labels, self.paths[content_hash], "correction")
