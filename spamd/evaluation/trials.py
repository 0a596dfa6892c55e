"""Fit and test a model on each split, with the `fit_model` and `Filter` that serve mail.

The starter is excluded, because its training set may contain the test messages.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from spamd.evaluation.splits import Case, Split
from spamd.filter import Filter
from spamd.model.filter_marks import FilterMarks
from spamd.model.fit import fit_model
from spamd.model.holdout_metrics import HoldoutMetrics, Labels
from spamd.model.settings import ModelSettings
from spamd.model.weight_matrix import Floats

_MAX_CURVE_POINTS = 6
_MIN_CURVE_TRAIN_SIZE = 10


class Predictions(NamedTuple):
    """One entry per test message per split."""

    classes: list[str]
    cases: list[Case]
    labels: Labels
    scores: Floats  # shape (entries, classes); -inf for a class absent from the training set
    verdicts: list[str]
    model_ids: list[str]  # one per split


def predict_splits(
    splits: Iterable[Split],
    classes: list[str],
    settings: ModelSettings,
    on_fit: Callable[[int], object] = lambda fit_count: None,
) -> Predictions:
    """Return the predictions of all splits. `on_fit` receives the number of completed fits."""
    cases, scores, verdicts, model_ids = [], [], [], []
    for fit_count, (train, test) in enumerate(splits, 1):
        if not settings.is_textbook:  # deduplicate, as training from the store does
            train = list({case.group_key: case for case in train}.values())
        samples = [case.sample for case in train]
        cleaned_samples = map(FilterMarks(samples, settings).clean_sample, samples)
        spam_filter = Filter(fit_model(cleaned_samples, settings))
        model_ids.append(spam_filter.model.id)
        cases += test
        for outcome in spam_filter.check_all(case.sample.document for case in test):
            scores.append([outcome.scores.get(label, -np.inf) for label in classes])
            verdicts.append(outcome.verdict)
        on_fit(fit_count)
    labels = np.array([classes.index(case.sample.label) for case in cases])
    return Predictions(classes, cases, labels, np.array(scores), verdicts, model_ids)


def compute_learning_curve(
    split: Split, classes: list[str], settings: ModelSettings, seed: int
) -> list[tuple[int, HoldoutMetrics]]:
    """Return (training size, metrics) for 1, 1/2, 1/4... of `split.train`, smallest first."""
    cases_by_label: dict[str, list[Case]] = defaultdict(list)
    for case in random.Random(seed).sample(split.train, len(split.train)):
        cases_by_label[case.sample.label].append(case)
    points: list[tuple[int, HoldoutMetrics]] = []
    for exponent in range(_MAX_CURVE_POINTS):
        train = [
            case for class_cases in cases_by_label.values() for case in class_cases[:: 2**exponent]
        ]
        if points and len(train) < max(_MIN_CURVE_TRAIN_SIZE, 2 * len(classes)):
            break
        predictions = predict_splits([Split(train, split.test)], classes, settings)
        points.append(
            (len(train), HoldoutMetrics.from_scores(predictions.scores, predictions.labels))
        )
    return points[::-1]
