"""Parameter estimation for the default preset.

With maximum-likelihood counts, the many easy samples dominate the few hard ones. So those only
initialize log P(feature|class), which AdaGrad then fits to the conditional likelihood, with a
margin. A feature that no hard sample has keeps its initial value, which generalizes well to new
kinds of mail.
"""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from spamd.features.hashing import Offsets
from spamd.model.dataset import FeatureDataset
from spamd.model.weight_matrix import (
    FIRST_CLASS_COLUMN,
    IMPORTANCE,
    Floats,
    WeightMatrix,
    build_rows,
    softmax,
)

type Float32Array = NDArray[np.float32]

IMPORTANCE_SMOOTHING = 1.5  # pseudocount of a feature, over all classes
INITIAL_SMOOTHING = 0.75  # the same, for each class
INITIAL_SCALE = 0.3  # of the maximum-likelihood log probabilities
LEARNING_RATE = 8.0
GRADIENT_DAMPING = 60.0  # multiplies a feature's sum of squared gradients
MARGIN = 5.0  # subtracted from the true class's logit
EPOCH_COUNT = 3
IMPORTANCE_POWER = 0.65  # exponent of the KL divergence from a uniform class distribution
_MIN_ERROR = 0.01
_BATCH_SIZE = 64


class DiscriminativeEstimator:
    """Fits weight matrices to subsets of `dataset`.

    shape: (row_count, class_count).
    min_count: features with a lower frequency in the subset are treated as unknown.
    """

    def __init__(
        self, dataset: FeatureDataset, labels: Offsets, shape: tuple[int, int], min_count: int
    ) -> None:
        self._dataset, self._labels, self._shape = dataset, labels, shape
        self._min_count = min_count
        self._occurrences = self._count_occurrences(np.arange(len(labels)))

    def _count_occurrences(self, sample_indices: Offsets) -> Float32Array:
        """Return the feature frequencies in the samples, shape (class_count, row_count)."""
        occurrences = np.zeros(self._shape[::-1], np.float32)
        for column, class_occurrences in enumerate(occurrences):
            class_indices = sample_indices[self._labels[sample_indices] == column]
            self._dataset.add_occurrences(class_occurrences, class_indices)
        occurrences[:, 0] = 0
        return occurrences

    def fit_matrix(self, excluded_indices: Offsets) -> WeightMatrix:
        """Fit a matrix to all samples but those at `excluded_indices`, which are distinct."""
        sample_indices = np.delete(np.arange(len(self._labels)), excluded_indices)
        occurrences = self._occurrences - self._count_occurrences(excluded_indices)
        labels = self._labels
        class_sizes = np.bincount(labels[sample_indices], minlength=len(occurrences))
        sample_weight = ((class_sizes.mean() + 1) / (class_sizes + 1))[labels]
        matrix, rng = _initialize_matrix(occurrences, self._min_count), np.random.RandomState(0)
        squared_gradients = np.zeros(len(matrix.rows), np.float32)
        for _ in range(EPOCH_COUNT):
            order = rng.permutation(sample_indices)
            batch_size = min(len(order) // 32 + 1, _BATCH_SIZE)
            for start in range(0, len(order), batch_size):
                batch = order[start : start + batch_size]
                _update_matrix(
                    matrix,
                    squared_gradients,
                    self._dataset,
                    batch,
                    labels[batch],
                    sample_weight[batch],
                )
        return _normalize_matrix(matrix)

    def compute_log_likelihoods(self, matrix: WeightMatrix, sample_indices: Offsets) -> Floats:
        """Return the samples' log-likelihoods, shape (sample_count, class_count)."""
        return matrix.evaluate_samples(self._dataset.ids, self._dataset.bounds, sample_indices)[1]


def _initialize_matrix(occurrences: Float32Array, min_count: int) -> WeightMatrix:
    """Return scaled maximum-likelihood estimates, as if all classes were of one size.

    A feature's importance is a power of the KL divergence of its class distribution from uniform,
    normalized to a mean square of 1 over all occurrences.
    """
    class_count = len(occurrences)
    class_totals = occurrences.sum(axis=1, keepdims=True) + 1
    counts = occurrences * (class_totals.mean() / class_totals)
    distribution = counts + np.float32(IMPORTANCE_SMOOTHING / class_count)
    distribution /= distribution.sum(axis=0)
    log_ratios = np.log(distribution * class_count)
    frequencies = occurrences.sum(axis=0)
    importance = np.maximum((distribution * log_ratios).sum(axis=0), 1e-4) ** IMPORTANCE_POWER
    importance *= frequencies > min_count - 1
    importance /= np.sqrt((importance**2 * frequencies).sum() / (frequencies.sum() + 1)) or 1
    log_counts = np.log(counts + INITIAL_SMOOTHING)
    rows = build_rows(importance, INITIAL_SCALE * (log_counts - log_counts.mean(axis=0)).T)
    return WeightMatrix(rows, np.ones(class_count), 0.0, 0.0, is_normalized=True)


def _update_matrix(
    matrix: WeightMatrix,
    squared_gradients: Float32Array,
    dataset: FeatureDataset,
    batch: Offsets,
    labels: Offsets,
    sample_weight: Floats,
) -> None:
    """Take one step, in place. A sample moves only its own class and the strongest other one."""
    zone_scales, logits = matrix.evaluate_samples(dataset.ids, dataset.bounds, batch)
    positions = np.arange(len(labels))
    logits[positions, labels] -= MARGIN
    errors = 1 - softmax(logits)[positions, labels]
    logits[positions, labels] = -np.inf
    is_selected = errors >= _MIN_ERROR
    if not is_selected.any():
        return

    ids, zone_sizes = dataset.gather_ids(batch[is_selected])
    cells, row_offsets = matrix.rows.ravel(), ids * matrix.rows.shape[1]
    importance = cells.take(row_offsets + IMPORTANCE)
    zone_gradients = (zone_scales * (errors * sample_weight)[:, None])[is_selected]
    gradients = zone_gradients.astype(np.float32).repeat(zone_sizes.ravel()) * importance
    np.add.at(squared_gradients, ids, gradients**2)
    steps = gradients * importance * (LEARNING_RATE / 2)
    steps /= np.sqrt(1 + GRADIENT_DAMPING * squared_gradients.take(ids))
    for columns, signed_steps in (labels, steps), (logits.argmax(axis=1), -steps):
        offsets = (columns[is_selected] + FIRST_CLASS_COLUMN).repeat(zone_sizes.sum(axis=1))
        np.add.at(cells, row_offsets + offsets, signed_steps)


def _normalize_matrix(matrix: WeightMatrix) -> WeightMatrix:
    """Give all classes one total, so that no class's P(feature|class) sum to more than 1.

    The remainder is the class's probability of a feature that the model does not know.
    """
    rows = matrix.rows[matrix.rows[:, IMPORTANCE] > 0]
    counts = np.exp(rows[:, FIRST_CLASS_COLUMN:] / rows[:, IMPORTANCE, None], dtype=np.float64)
    totals = np.full_like(matrix.totals, counts.sum(axis=0).max() + 1)
    return dataclasses.replace(matrix, totals=totals)
