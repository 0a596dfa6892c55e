"""Out-of-fold scores, which calibrate a model and reveal misfiled samples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spamd.features.hashing import Offsets
from spamd.model.calibration import Calibration, fit_calibration
from spamd.model.dataset import FeatureDataset
from spamd.model.estimator import DiscriminativeEstimator
from spamd.model.holdout_metrics import Mask
from spamd.model.weight_matrix import IMPORTANCE, Floats, compute_familiarity

FOLD_COUNT = 3

# The prior mean of the scale. The margin of the fit keeps it much the same on any mail. Corrections
# are the hardest mail of a site, so their own scores understate it.
_TYPICAL_SCALE, _CORRECTION_SCALE = 0.75, 2.0
_TARGET_HELD_OUT_COUNT = 4000
_MAX_FOLD_SIZE = 20_000
# Clean labels yield a few suspects too, which are hard samples and worth learning. Suspects are
# left out of the fit only if there are this many, and they are this fraction of a class.
_MIN_SUSPECT_COUNT, _MIN_SUSPECT_FRACTION = 8, 0.01
_CLEANING_ROUND_COUNT = 2
# At most this fraction of the held-out spam is too unfamiliar to be flagged.
_UNFAMILIAR_FRACTION, _MAX_FAMILIARITY = 0.01, 0.5


class CrossValidation(NamedTuple):
    indices: Offsets  # of the held-out samples
    log_likelihoods: Floats  # theirs, shape (len(indices), class_count)
    calibration: Calibration
    suspect_indices: Offsets
    excluded_indices: Offsets  # the samples to leave out of the final fit
    min_familiarity: float = 0.0  # see Model


def cross_validate(
    estimator: DiscriminativeEstimator,
    dataset: FeatureDataset,
    labels: Offsets,
    is_unwanted: Mask,
    on_fit: Callable[[int], object],
) -> CrossValidation:
    """`on_fit` is called before each fit with the number of fits that are known to remain."""
    class_count, no_indices = len(is_unwanted), np.empty(0, np.intp)
    class_sizes = np.bincount(labels)
    # Corrections are unrepresentative, so they calibrate only a site that has little else.
    is_calibrating = ~dataset.is_correction
    if (2 * np.bincount(labels[is_calibrating], minlength=class_count) < class_sizes).any():
        is_calibrating[:] = True
    # With one class much smaller, its next sample is too often unlike the others to be sure.
    balance = class_sizes.min() / class_sizes.max()
    correction_weight = dataset.is_correction[is_calibrating].mean() * balance
    scale = _TYPICAL_SCALE + (_CORRECTION_SCALE - _TYPICAL_SCALE) * correction_weight
    initial = Calibration(float(scale), np.full(class_count, -np.log(class_count)))

    def score_folds(folds: list[Offsets], excluded_indices: Offsets) -> CrossValidation:
        blocks, familiarities = [], []
        for fold_index, fold in enumerate(folds):
            on_fit(len(folds) - fold_index)
            matrix = estimator.fit_matrix(np.union1d(fold, excluded_indices))
            blocks.append(estimator.compute_log_likelihoods(matrix, fold))
            familiarities += [
                compute_familiarity(matrix.rows[dataset.get_opening_ids(index), IMPORTANCE])
                for index in fold[is_unwanted[labels[fold]]][:_TARGET_HELD_OUT_COUNT].tolist()
            ]
        indices, log_likelihoods = np.concatenate(folds), np.concatenate(blocks)
        used_indices = indices[is_used := is_calibrating[indices]]
        calibration, is_suspect = fit_calibration(
            log_likelihoods[is_used],
            labels[used_indices],
            is_unwanted,
            initial,
            ~dataset.is_correction[used_indices],
        )
        rank = int(len(familiarities) * _UNFAMILIAR_FRACTION)
        min_familiarity = min(sorted(familiarities)[rank - 1], _MAX_FAMILIARITY) if rank else 0.0
        return CrossValidation(
            indices,
            log_likelihoods,
            calibration,
            used_indices[is_suspect],
            no_indices,
            min_familiarity,
        )

    def is_noisy(result: CrossValidation, margin: float = 1.0) -> bool:
        sizes, counts = (
            np.bincount(labels[indices], minlength=class_count)
            for indices in (result.indices, result.suspect_indices)
        )
        return bool(
            (margin * counts >= np.maximum(_MIN_SUSPECT_COUNT, _MIN_SUSPECT_FRACTION * sizes)).any()
        )

    # The ham at risk is that of a new sender, so each sender's is held out as a whole.
    # That includes their few labelled as spam, which would otherwise be all that is known of them.
    _, senders = np.unique(dataset.sender_hashes, return_inverse=True)
    is_good_sender = np.bincount(senders, np.where(is_unwanted[labels], -1, 1)) > 0
    is_by_sender = is_good_sender[senders] & (dataset.sender_hashes > 0) & is_unwanted.any()
    group_keys = np.where(is_by_sender, dataset.sender_hashes, dataset.fingerprints)
    # A large dataset needs only one fold for its calibration.
    partition_count = max(FOLD_COUNT, -(-len(labels) // _MAX_FOLD_SIZE))
    fold_count = min(FOLD_COUNT, -(-_TARGET_HELD_OUT_COUNT * partition_count // len(labels)))
    folds = _create_folds(group_keys, labels, partition_count)
    if not (folds := folds or _create_folds(dataset.fingerprints, labels, partition_count)):
        no_scores = np.empty((0, class_count))
        return CrossValidation(no_indices, no_scores, initial, no_indices, no_indices)
    result = score_folds(folds[:fold_count], no_indices)
    if not is_noisy(result, margin=3):
        return result

    # Misfiled samples stand out more where known senders are easy, and with each one removed.
    all_folds, cleaned = _create_folds(dataset.fingerprints, labels, FOLD_COUNT) or folds, result
    for _ in range(_CLEANING_ROUND_COUNT):
        if not is_noisy(cleaned := score_folds(all_folds, cleaned.suspect_indices)):
            return result
    suspect_indices = cleaned.suspect_indices
    result = score_folds(folds[:fold_count], suspect_indices)
    return result._replace(suspect_indices=suspect_indices, excluded_indices=suspect_indices)


def _create_folds(
    group_keys: NDArray[np.uint32], labels: Offsets, fold_count: int
) -> list[Offsets]:
    """Return the sample indices of each fold, stratified by label and grouped by key.

    There are none unless two classes have FOLD_COUNT groups each.
    """
    _, first_indices, groups = np.unique(group_keys, return_index=True, return_inverse=True)
    if np.count_nonzero(np.bincount(labels[first_indices]) >= FOLD_COUNT) < 2:
        return []
    group_folds = np.empty(len(first_indices), np.intp)
    group_folds[np.argsort(labels[first_indices], kind="stable")] = (
        np.arange(len(first_indices)) % fold_count
    )
    folds = (np.flatnonzero(group_folds[groups] == fold) for fold in range(fold_count))
    return [fold for fold in folds if len(fold)]
