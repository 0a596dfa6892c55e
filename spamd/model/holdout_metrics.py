"""Classification metrics for held-out scores."""

import msgspec

# Lazy, so that the storage layer can use HoldoutMetrics without loading NumPy.
lazy import numpy as np
lazy from numpy.typing import NDArray

lazy from spamd.model.weight_matrix import Floats, softmax

type Labels = NDArray[np.intp]
type Mask = NDArray[np.bool_]


class HoldoutMetrics(msgspec.Struct, frozen=True):
    """Metrics on held-out samples. Rates are fractions. Field names are stored JSON keys."""

    count: int
    error: float  # misclassification rate of the highest-scoring class
    log_loss: float
    rank_error: float  # 1-AUC; the one-vs-rest macro average for more than two classes

    @classmethod
    def from_scores(cls, scores: Floats, labels: Labels) -> HoldoutMetrics:
        """Compute from `scores`, shape (sample_count, class_count), and class indices `labels`."""
        true_class_probabilities = softmax(scores)[np.arange(len(labels)), labels]
        columns, present_classes = np.arange(scores.shape[1]), np.flatnonzero(np.bincount(labels))
        rank_errors = [
            compute_rank_error(compute_log_odds(scores, columns == column), labels == column)
            for column in present_classes
        ]
        return cls(
            count=len(labels),
            error=float(np.mean(scores.argmax(axis=1) != labels)),
            log_loss=float(-np.log(np.maximum(true_class_probabilities, 1e-15)).mean()),
            rank_error=float(np.mean(rank_errors)),
        )


def compute_log_odds(scores: Floats, class_mask: Mask) -> Floats:
    """Return the log odds of the classes in `class_mask` against the rest, shape (sample_count,).

    `scores` has shape (sample_count, class_count). Unlike probabilities, log odds do not saturate.
    """
    scores = np.maximum(scores, -1e300)
    selected, others = (
        np.logaddexp.reduce(scores[:, side], axis=1) for side in (class_mask, ~class_mask)
    )
    return np.asarray(selected - others)


def compute_rank_error(scores: Floats, is_positive: Mask) -> float:
    """Return 1-AUC: the fraction of pairs whose negative scores higher. A tie counts as half."""
    negatives = np.sort(scores[~is_positive])
    doubled_concordant_count = sum(
        negatives.searchsorted(scores[is_positive], side).sum() for side in ("left", "right")
    )
    return float(1 - doubled_concordant_count / max(2 * len(negatives) * int(is_positive.sum()), 1))
