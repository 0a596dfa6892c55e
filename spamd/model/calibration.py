"""Probability calibration: fits a scale and log priors to held-out log-likelihoods."""

from typing import NamedTuple

import numpy as np

from spamd.model.holdout_metrics import Labels, Mask
from spamd.model.weight_matrix import Floats, softmax

_SCALE_L2_PENALTY, _PRIOR_L2_PENALTY = 50.0, 1.0
_MIN_SCALE = 0.05  # a negative scale would invert the ranking
_INITIAL_ERROR_RATE, _EM_ITERATION_COUNT = 0.02, 40
_EM_TOLERANCE = 1e-4
_CLEAN_PSEUDOCOUNT = 50  # so that a few hard samples of a small site do not count as misfiled


class Calibration(NamedTuple):
    """A class's score is `log_priors + scale * log_likelihoods`."""

    scale: float
    log_priors: Floats

    def compute_scores(self, log_likelihoods: Floats) -> Floats:
        return self.log_priors + self.scale * log_likelihoods


class CalibrationResult(NamedTuple):
    calibration: Calibration
    is_suspect: Mask  # for each sample, whether its label is more probably wrong than right


def fit_calibration(
    log_likelihoods: Floats,
    labels: Labels,
    is_unwanted: Mask,
    initial: Calibration,
    may_be_wrong: Mask | None = None,
) -> CalibrationResult:
    """Minimize the log loss, with an L2 penalty toward `initial`.

    log_likelihoods: held-out values, shape (sample_count, class_count).
    labels: class indices, shape (sample_count,).
    is_unwanted: shape (class_count,).
    may_be_wrong: the samples that may have been misfiled between a wanted and an unwanted class.
    """
    log_likelihoods = log_likelihoods - log_likelihoods.mean(axis=1, keepdims=True)
    targets = np.eye(len(is_unwanted))[labels]
    calibration = initial
    is_other_side = is_unwanted != is_unwanted[labels][:, None]
    if may_be_wrong is not None and is_other_side[may_be_wrong].any():
        # Wrong labels would teach that nothing is certain. Expectation-maximization estimates how
        # often each class is misfiled, and the posterior of each sample's true class.
        is_label, is_misfiling = targets.copy(), is_other_side & may_be_wrong[:, None]
        error_rates = np.full(len(is_unwanted), _INITIAL_ERROR_RATE)
        for _ in range(_EM_ITERATION_COUNT):
            targets = softmax(calibration.compute_scores(log_likelihoods)) + 1e-300
            targets *= is_label * (1 - error_rates) + is_misfiling * error_rates
            targets /= targets.sum(axis=1, keepdims=True)
            error_counts = (targets * is_misfiling).sum(axis=0)
            error_rates = error_counts / (targets[may_be_wrong].sum(axis=0) + _CLEAN_PSEUDOCOUNT)
            previous, calibration = (
                calibration,
                _minimize_loss(log_likelihoods, targets, initial, calibration),
            )
            if abs(calibration.scale - previous.scale) < _EM_TOLERANCE:
                break
    else:
        calibration = _minimize_loss(log_likelihoods, targets, initial, initial)

    # Class imbalance toward spam in the training set must not raise the prior of spam.
    ham_count, spam_count = np.bincount(is_unwanted[labels], minlength=2)
    log_priors = calibration.log_priors - is_unwanted * np.log(
        max(spam_count / ham_count, 1) if ham_count else 1
    )
    scale = max(calibration.scale, _MIN_SCALE)
    return CalibrationResult(
        Calibration(scale, log_priors - np.logaddexp.reduce(log_priors)),
        (targets * is_other_side).sum(axis=1) > 0.5,
    )


def _minimize_loss(
    log_likelihoods: Floats, targets: Floats, initial: Calibration, start: Calibration
) -> Calibration:
    """Use Newton's method from `start`. `targets` are probabilities, as [sample, class]."""
    class_count = targets.shape[1]
    initial_parameters = np.append(initial.log_priors, initial.scale)
    l2_penalty = np.append(np.full(class_count, _PRIOR_L2_PENALTY), _SCALE_L2_PENALTY)

    def evaluate_loss(parameters: Floats) -> tuple[Floats, float]:
        probabilities = softmax(parameters[:-1] + parameters[-1] * log_likelihoods)
        loss = (
            -(targets * np.log(probabilities + 1e-300)).sum()
            + l2_penalty @ (parameters - initial_parameters) ** 2 / 2
        )
        return probabilities, loss

    parameters = np.append(start.log_priors, start.scale)
    probabilities, loss = evaluate_loss(parameters)
    for _ in range(50):
        centered = log_likelihoods - (probabilities * log_likelihoods).sum(axis=1, keepdims=True)
        gradient = np.append(
            (probabilities - targets).sum(axis=0),
            ((probabilities - targets) * log_likelihoods).sum(),
        )
        hessian = np.diag(l2_penalty)
        hessian[:-1, :-1] += np.diag(probabilities.sum(axis=0)) - np.einsum(
            "ni,nj->ij", probabilities, probabilities
        )
        hessian[-1, :-1] = hessian[:-1, -1] = (probabilities * centered).sum(axis=0)
        hessian[-1, -1] += (probabilities * centered**2).sum()
        step = np.linalg.solve(hessian, gradient + l2_penalty * (parameters - initial_parameters))
        while (candidate := evaluate_loss(parameters - step))[1] > loss and abs(step).max() > 1e-9:
            step /= 2
        parameters, (probabilities, loss) = parameters - step, candidate
        if abs(step).max() < 1e-6:
            break
    return Calibration(float(parameters[-1]), parameters[:-1])
