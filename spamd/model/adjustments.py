"""A user's adjustment: a small residual model, added to the shared log odds of their mail alone.

It is a linear model over the features of the subject and text, fitted as kernel logistic regression
so that it needs only one weight for each of the user's labels. For a message x it is

    sum over labels i of  weight(i) * matching_bins(x, i) / sqrt(filled_bins(x)) + offset(i)
"""

import numpy as np
from numpy.typing import NDArray

from spamd.features.signatures import Signatures, count_matches
from spamd.model.holdout_metrics import Mask
from spamd.model.weight_matrix import Floats

ADJUSTMENT_TYPE = np.dtype([("id", "<i8"), ("weight", "<f4"), ("offset", "<f4")])

# In log odds. It is less than the gap between the default thresholds, so an adjustment alone never
# turns ham into spam.
MAX_ADJUSTMENT = 3.5

_WEIGHT_VARIANCE, _BIAS_VARIANCE = 12.0, 0.6  # of the Gaussian priors
_MAX_ITERATIONS, _TOLERANCE = 30, 1e-4


def fit_adjustment(
    signatures: Signatures,
    shared_log_odds: Floats,
    is_unwanted: Mask,
    background: tuple[Signatures, Signatures],
) -> tuple[Floats, Floats]:
    """Return the weight and the offset of each of one user's labels.

    shared_log_odds: the shared model's, out of sample.
    background: signatures of the site's wanted mail, and of its unwanted mail.
    """
    kernel = _compute_kernel(signatures, signatures)
    coefficients = _fit_coefficients(kernel, shared_log_odds, is_unwanted)
    # Users who correct in one direction only must not shift all their mail that way. So the mean
    # effect on the site's mail of the other side is subtracted, in proportion to the imbalance.
    imbalance = 2 * float(is_unwanted.mean()) - 1
    other_side = background[imbalance < 0]
    mean_effects = _compute_kernel(signatures, other_side).sum(axis=1) / max(len(other_side), 1)
    weights = _WEIGHT_VARIANCE * coefficients / _compute_norms(signatures)
    return weights, coefficients * (_BIAS_VARIANCE - imbalance**2 * mean_effects)


def _compute_norms(signatures: Signatures) -> Floats:
    return np.asarray(np.sqrt(np.count_nonzero(signatures, axis=1).clip(1)))


def _compute_kernel(rows: Signatures, columns: Signatures) -> Floats:
    """Return the prior covariance, from the cosine similarity, as [row, column]."""
    matches = np.array([count_matches(columns, row) for row in rows])
    cosines = matches / np.outer(_compute_norms(rows), _compute_norms(columns))
    return np.asarray(_WEIGHT_VARIANCE * cosines + _BIAS_VARIANCE)


def _fit_coefficients(kernel: Floats, log_odds: Floats, targets: Mask) -> NDArray[np.float64]:
    """Minimize the penalized log loss by Newton's method, with step halving."""
    signs = np.where(targets, 1, -1)

    def compute_loss(coefficients: Floats) -> float:
        residuals = kernel @ coefficients
        data_loss = np.logaddexp(0, -signs * (log_odds + residuals)).sum()
        return float(data_loss + coefficients @ residuals / 2)

    coefficients = np.zeros(len(targets))
    for _ in range(_MAX_ITERATIONS):
        probabilities = np.exp(-np.logaddexp(0, -log_odds - kernel @ coefficients))
        hessian = np.eye(len(targets)) + (probabilities * (1 - probabilities))[:, None] * kernel
        step = np.linalg.solve(hessian, targets - probabilities - coefficients)
        loss = compute_loss(coefficients)
        while abs(step).max() > _TOLERANCE and compute_loss(coefficients + step) > loss:
            step /= 2
        coefficients += step
        if abs(step).max() <= _TOLERANCE:
            break
    return coefficients
