"""Compute the metrics of an evaluation.

Rates are fractions, or None if the denominator is 0. The field names of the structs are the keys
of `spamd evaluate --json`.
"""

from collections import Counter
from collections.abc import Hashable
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from spamd.evaluation.splits import Case
from spamd.evaluation.trials import Predictions
from spamd.model.holdout_metrics import HoldoutMetrics, Mask, compute_log_odds, compute_rank_error
from spamd.model.settings import ModelSettings
from spamd.model.verdict import UNSURE
from spamd.model.weight_matrix import Floats, softmax

MIN_SUPPORT = 10  # a rate that fewer distinct messages decide is marked as imprecise

_MAX_FIELD_LENGTH = 100
_FALSE_POSITIVE_RATES = (0.001, 0.01)
_BIN_COUNT = 10


class ClassMetrics(msgspec.Struct):
    count: int
    precision: float | None
    recall: float | None


class Misclassification(msgspec.Struct):
    source: str
    label: str
    verdict: str
    probability: float  # predicted for `label`
    sender: str
    subject: str

    @classmethod
    def from_case(cls, case: Case, verdict: str, probability: float) -> Misclassification:
        sender, subject = (
            _shorten_field(case.sample.document.get_field(name)) for name in ("from", "subject")
        )
        return cls(case.name, case.sample.label, verdict, probability, sender, subject)


class CalibrationBin(msgspec.Struct):
    count: int
    predicted: float
    observed: float


class Summary(msgspec.Struct, kw_only=True):
    method: str
    preset: str
    tested: int
    unwanted: list[str]
    confusion: dict[str, dict[str, int]]  # label -> verdict -> count
    classes: dict[str, ClassMetrics]
    error: float  # the top-1 error rate
    unsure: float
    one_minus_auc: float | None
    log_loss: float
    calibration_error: float
    calibration: list[CalibrationBin]
    ham_flagged: float | None = None
    spam_caught: float | None = None
    spam_missed_at: dict[str, float] = {}  # false positive rate -> false negative rate
    worst: list[Misclassification]
    models: list[str]  # the ids of the tested models, one per split
    imprecise: list[str] = []  # the dotted keys of the rates with less than MIN_SUPPORT


class Ranking(NamedTuple):
    """Predictions reduced to binary log odds, with shape (entries,).

    If `is_binary`, the positives are the unwanted messages. Otherwise the test set lacks wanted or
    unwanted messages, and the one-vs-rest problems of all classes are concatenated.
    """

    log_odds: Floats
    is_positive: Mask
    is_binary: bool

    @classmethod
    def from_predictions(cls, predictions: Predictions, unwanted: list[str]) -> Ranking:
        is_unwanted = np.array([label in unwanted for label in predictions.classes])
        if 0 < is_unwanted[predictions.labels].mean() < 1:
            return cls(
                compute_log_odds(predictions.scores, is_unwanted),
                is_unwanted[predictions.labels],
                True,
            )
        columns = np.arange(len(is_unwanted))
        log_odds = np.concatenate(
            [compute_log_odds(predictions.scores, columns == column) for column in columns]
        )
        return cls(log_odds, (columns[:, None] == predictions.labels).ravel(), False)

    def find_threshold(self, false_positive_rate: float) -> float:
        """Return the lowest log odds that at most `false_positive_rate` of the negatives exceed."""
        negatives = np.sort(self.log_odds[~self.is_positive])[::-1]
        return float(negatives[int(false_positive_rate * len(negatives))])

    def compute_miss_rate(self, false_positive_rate: float) -> float:
        """Return the false negative rate at the lowest threshold within `false_positive_rate`."""
        threshold = self.find_threshold(false_positive_rate)
        return float(np.mean(self.log_odds[self.is_positive] <= threshold))


def summarize_predictions(
    predictions: Predictions, settings: ModelSettings, method: str, worst_count: int
) -> Summary:
    """Compute all metrics, and list up to `worst_count` misclassifications."""
    classes = predictions.classes
    true_labels = [classes[label] for label in predictions.labels]
    confusion_counts = Counter(zip(true_labels, predictions.verdicts, strict=True))
    verdict_counts, label_counts = Counter(predictions.verdicts), Counter(true_labels)
    unwanted = list(filter(settings.is_unwanted, classes))
    overall_metrics = HoldoutMetrics.from_scores(predictions.scores, predictions.labels)
    ranking = Ranking.from_predictions(predictions, unwanted)
    probabilities = softmax(predictions.scores)
    if ranking.is_binary:
        bins = _compute_calibration_bins(
            probabilities[:, np.isin(classes, unwanted)].sum(axis=1), ranking.is_positive
        )
    else:
        bins = _compute_calibration_bins(
            probabilities.max(axis=1), probabilities.argmax(axis=1) == predictions.labels
        )
    summary = Summary(
        method=method,
        preset=settings.preset or "default",
        tested=len(true_labels),
        unwanted=unwanted,
        confusion={
            label: {verdict: confusion_counts[label, verdict] for verdict in (*classes, UNSURE)}
            for label in classes
        },
        classes={
            label: ClassMetrics(
                label_counts[label],
                precision=_divide_or_none(confusion_counts[label, label], verdict_counts[label]),
                recall=_divide_or_none(confusion_counts[label, label], label_counts[label]),
            )
            for label in classes
        },
        error=overall_metrics.error,
        unsure=verdict_counts[UNSURE] / len(true_labels),
        one_minus_auc=overall_metrics.rank_error if len(label_counts) > 1 else None,
        log_loss=overall_metrics.log_loss,
        calibration_error=sum(bin_.count * abs(bin_.predicted - bin_.observed) for bin_ in bins)
        / len(true_labels),
        calibration=bins,
        worst=_find_worst_misclassifications(predictions, probabilities, worst_count),
        models=predictions.model_ids,
    )
    if unwanted:
        flagged, spam = np.isin(predictions.verdicts, unwanted), np.isin(true_labels, unwanted)
        summary.ham_flagged = None if spam.all() else float(flagged[~spam].mean())
        summary.spam_caught = float(flagged[spam].mean()) if spam.any() else None
    if ranking.is_binary:
        summary.one_minus_auc = compute_rank_error(ranking.log_odds, ranking.is_positive)
        summary.spam_missed_at = {
            str(rate): ranking.compute_miss_rate(rate) for rate in _FALSE_POSITIVE_RATES
        }
    summary.imprecise = _find_imprecise_rates(predictions, ranking, unwanted)
    return summary


def _find_imprecise_rates(
    predictions: Predictions, ranking: Ranking, unwanted: list[str]
) -> list[str]:
    """Return the keys of the rates whose rarer outcome has under MIN_SUPPORT distinct messages."""
    labels, verdicts = np.array(predictions.classes)[predictions.labels], predictions.verdicts
    is_spam, is_flagged = np.isin(labels, unwanted), np.isin(verdicts, unwanted)
    is_error = predictions.scores.argmax(axis=1) != predictions.labels
    is_unsure = np.isin(verdicts, UNSURE)
    log_odds, is_positive = ranking.log_odds, ranking.is_positive
    outcomes: dict[str, tuple[Mask, Mask]] = {
        "error": (is_error, ~is_error),
        "calibration_error": (is_error, ~is_error),
        "unsure": (is_unsure, ~is_unsure),
        # The positives and the negatives that are in a misranked pair.
        "one_minus_auc": (
            is_positive & (log_odds <= log_odds[~is_positive].max()),
            ~is_positive & (log_odds >= log_odds[is_positive].min()),
        ),
    }
    for key, is_counted in ("ham_flagged", ~is_spam), ("spam_caught", is_spam):
        if unwanted and is_counted.any():
            outcomes[key] = is_counted & is_flagged, is_counted & ~is_flagged
    for rate in _FALSE_POSITIVE_RATES if ranking.is_binary else ():
        threshold = ranking.find_threshold(rate)
        # The missed spam, and the ham that sets the threshold.
        outcomes[f"spam_missed_at.{rate}"] = (
            is_positive & (log_odds <= threshold),
            ~is_positive & (log_odds >= threshold),
        )
    for name in predictions.classes:
        has_label, has_verdict = labels == name, np.isin(verdicts, name)
        for key, is_counted in ("precision", has_verdict), ("recall", has_label):
            if is_counted.any():
                is_correct = has_label & has_verdict
                outcomes[f"classes.{name}.{key}"] = is_correct, is_counted & ~is_correct

    def count_messages(mask: Mask) -> int:
        # A one-vs-rest ranking has one entry per class for each message.
        is_selected = mask.reshape(-1, len(labels)).any(axis=0)
        return len({case.group_key for case in compress(predictions.cases, is_selected)})

    return [key for key, masks in outcomes.items() if min(map(count_messages, masks)) < MIN_SUPPORT]


def _shorten_field(value: str) -> str:
    value = " ".join(value.split())
    return value if len(value) <= _MAX_FIELD_LENGTH else value[: _MAX_FIELD_LENGTH - 1] + "…"


def _divide_or_none(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None


def _compute_calibration_bins(predicted: Floats, observed: Mask) -> list[CalibrationBin]:
    bin_indices = np.minimum(predicted * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    return [
        CalibrationBin(int(mask.sum()), float(predicted[mask].mean()), float(observed[mask].mean()))
        for mask in (bin_indices == bin_index for bin_index in np.unique(bin_indices))
    ]


def _find_worst_misclassifications(
    predictions: Predictions, probabilities: Floats, count: int
) -> list[Misclassification]:
    """Return up to `count` misclassified messages, by ascending probability of the true label."""
    label_probabilities = probabilities[np.arange(len(predictions.labels)), predictions.labels]
    error_indices = np.flatnonzero(probabilities.argmax(axis=1) != predictions.labels)
    errors: dict[Hashable, Misclassification] = {}
    for index in error_indices[np.argsort(label_probabilities[error_indices], kind="stable")]:
        if len(errors) == count:
            break
        case, probability = predictions.cases[index], float(label_probabilities[index])
        error = Misclassification.from_case(case, predictions.verdicts[index], probability)
        errors.setdefault(case.group_key, error)
    return list(errors.values())
