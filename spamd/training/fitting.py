"""Fits a base model: the shared weights, and each user's adjustment."""

import time
from collections import Counter, defaultdict

import msgspec
import numpy as np
from numpy.typing import NDArray

from spamd.features.signatures import Signatures, compute_signature, stack_signatures
from spamd.model import starter
from spamd.model.adjustments import ADJUSTMENT_TYPE, fit_adjustment
from spamd.model.fit import ProgressCallback
from spamd.model.holdout_metrics import compute_log_odds
from spamd.model.model import Model
from spamd.model.settings import ModelSettings
from spamd.storage.labels import Label, read_documents
from spamd.storage.store import Store
from spamd.training.training_set import count_classes, fit_labels, read_signatures

MIN_CLASS_SIZE = 5  # of ham and of spam, for a site's own model to replace the starter

_MAX_ADJUSTMENT_LABELS = 500  # of each user: the newest
_BACKGROUND_SIZE = 200


def needs_starter(labels: list[Label], settings: ModelSettings) -> bool:
    """Return whether the labels are too few to tell ham from spam."""
    return (
        not settings.is_textbook
        and all(label.class_name in starter.CLASSES for label in labels)
        and count_classes(labels, MIN_CLASS_SIZE) < 2
    )


def fit_base(
    store: Store,
    shared_labels: list[Label],
    personal_labels: list[Label],
    settings: ModelSettings,
    progress: ProgressCallback | None = None,
) -> tuple[Model, set[int]]:
    """Return the model, and the serials of the labels that are probably misfiled."""
    suspect_serials = set()
    if needs_starter(shared_labels, settings):
        counts = Counter(label.class_name for label in shared_labels)
        model = starter.load_starter().replace(
            samples={name: counts[name] for name in starter.CLASSES},
            settings=msgspec.structs.replace(settings, preset="default"),
        )
    else:
        model, fitted = fit_labels(store, shared_labels, settings, progress)
        suspect_serials = {fitted[index].serial for index in model.suspect_indices}
        is_mixed = len(set(map(settings.is_unwanted, model.classes))) == 2
        if personal_labels and is_mixed and not settings.is_textbook:
            adjustments = _fit_adjustments(store, model, fitted, personal_labels)
            model = model.replace(adjustments=adjustments)
    return model.replace(created=time.time()), suspect_serials


def _fit_adjustments(
    store: Store, model: Model, fitted: list[Label], personal_labels: list[Label]
) -> NDArray[np.void]:
    is_unwanted = model.settings.is_unwanted
    labels_by_user = defaultdict(list)
    for label in personal_labels:
        if label.class_name in model.classes:
            labels_by_user[label.user_name].append(label)
    # The model has memorized the messages that it was fitted on, so those use their out-of-fold
    # scores, which show how it does on new mail like them.
    unwanted_columns = np.array(list(map(is_unwanted, model.classes)))
    held_out_log_odds = dict(
        zip(
            (fitted[index].digest for index in model.held_out_indices),
            compute_log_odds(model.held_out_scores, unwanted_columns),
            strict=True,
        )
    )
    wanted, unwanted = (
        _sample_signatures(store, [x for x in fitted if is_unwanted(x.class_name) == side])
        for side in (False, True)
    )
    rows: list[tuple[int, float, float]] = []
    for _, labels in sorted(labels_by_user.items()):
        scored_labels, signatures, log_odds = [], [], []
        for label, document in read_documents(store, labels[-_MAX_ADJUSTMENT_LABELS:]):
            scores, _, features = model.score(document)
            (own_log_odds,) = compute_log_odds(np.array([scores]), unwanted_columns)
            scored_labels.append(label)
            signatures.append(compute_signature(document, features))
            log_odds.append(held_out_log_odds.get(label.digest, own_log_odds))
        if scored_labels:
            targets = np.array([is_unwanted(label.class_name) for label in scored_labels])
            weights, offsets = fit_adjustment(
                stack_signatures(signatures), np.array(log_odds), targets, (wanted, unwanted)
            )
            rows += zip((label.serial for label in scored_labels), weights, offsets, strict=True)
    return np.array(rows, ADJUSTMENT_TYPE)


def _sample_signatures(store: Store, labels: list[Label]) -> Signatures:
    chosen = sorted(labels, key=lambda label: label.digest)[:_BACKGROUND_SIZE]
    return stack_signatures(read_signatures(store, chosen).values())
