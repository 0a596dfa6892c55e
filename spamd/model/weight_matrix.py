"""The naive Bayes log-likelihood, for every preset and any number of classes.

A document's log-likelihood for class c is the sum over its features f of

    x(f) * log((count(f, c) + smoothing) / (total(c) + smoothing_total))

In the textbook presets x is 1. By default it is the feature's importance times its zone's weight,
normalized so that every document has about the same L2 norm.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spamd.features.hashing import Offsets
from spamd.features.zones import ZONE_COUNT
from spamd.model import kernel

type Floats = NDArray[np.float64]

SQUARED_NORM, IMPORTANCE = kernel.SQUARED_NORM, kernel.IMPORTANCE
FIRST_CLASS_COLUMN = kernel.FIRST_CLASS_COLUMN
UNKNOWN_SQUARED_NORM = 0.6  # an unknown feature adds only to the document's norm


@dataclass(frozen=True)
class WeightMatrix:
    """Feature weights for each class.

    rows: shape (row_count, FIRST_CLASS_COLUMN + class_count). Row 0 is for unknown features.
    totals: sum of each class's counts, shape (class_count,).
    smoothing: pseudocount added to each count.
    smoothing_total: pseudocount added to each total.
    is_normalized: whether zone weights and length normalization apply.
    damping: from 0 to 1, how strongly the scores of short texts are reduced.
    """

    rows: NDArray[np.floating]
    totals: Floats
    smoothing: float
    smoothing_total: float
    is_normalized: bool
    damping: float = 0.0

    @functools.cached_property
    def log_totals(self) -> Floats:
        # An empty class with no smoothing has a total of 0. Its weights are already -inf.
        return np.log(np.maximum(self.totals + self.smoothing_total, 1e-300))

    @functools.cached_property
    def evaluator(self) -> kernel.Evaluator:
        """For a normalized matrix. It shares the memory of `rows`, if that is aligned."""
        cells = np.require(self.rows, np.float32, ("C", "A")).view(np.float32).ravel()
        return kernel.Evaluator(cells.data, self.log_totals.data, self.damping)  # type: ignore[arg-type]

    def evaluate_samples(
        self, row_ids: kernel.Integers, bounds: kernel.Integers, sample_indices: Offsets
    ) -> tuple[Floats, Floats]:
        """Return the zone scales as [sample, zone], and the log-likelihoods as [sample, class].

        Zone z of sample s starts at `row_ids[bounds[s * ZONE_COUNT + z]]`.
        """
        records = np.empty((len(sample_indices), self.evaluator.record_size))
        indices = np.ascontiguousarray(sample_indices, np.int64)
        self.evaluator.evaluate_samples(row_ids, bounds, indices.data, records.ravel().data)  # type: ignore[arg-type]
        return records[:, :ZONE_COUNT], records[:, ZONE_COUNT : ZONE_COUNT + len(self.totals)]

    def compute_log_likelihoods(self, zone_sums: Floats, zone_scales: Floats) -> Floats:
        """Return the log-likelihoods of sums of rows, shape (document_count, class_count)."""
        weighted_sums = np.vecdot(zone_sums.mT, zone_scales[:, None])
        log_likelihoods: Floats = (
            weighted_sums[:, FIRST_CLASS_COLUMN:]
            - weighted_sums[:, IMPORTANCE, None] * self.log_totals
        )
        return log_likelihoods


def build_rows(
    importance: NDArray[np.floating], log_counts: NDArray[np.floating]
) -> NDArray[np.floating]:
    """Build the rows of a WeightMatrix.

    importance: shape (row_count,). A value of 0 marks an unknown feature.
    log_counts: log(count + smoothing), shape (row_count, class_count).
    """
    is_known = importance > 0
    rows = np.empty((len(log_counts), FIRST_CLASS_COLUMN + log_counts.shape[1]), log_counts.dtype)
    rows[:, SQUARED_NORM] = np.where(is_known, importance**2, UNKNOWN_SQUARED_NORM)
    rows[:, IMPORTANCE] = importance
    rows[:, FIRST_CLASS_COLUMN:] = np.where(is_known[:, None], log_counts, 0) * importance[:, None]
    return rows


def softmax(scores: Floats) -> Floats:
    """Convert each row of log scores to probabilities. A row of all -inf becomes uniform."""
    scores = np.maximum(scores, -1e300)
    probabilities: Floats = np.exp(scores - np.maximum.reduce(scores, axis=1, keepdims=True))
    probabilities /= np.add.reduce(probabilities, axis=1, keepdims=True)
    return probabilities


def compute_familiarity(values: ArrayLike) -> float:
    """Return the fraction of features that are known. An unknown feature's value is 0."""
    return int(np.count_nonzero(values)) / max(np.size(values), 1)
