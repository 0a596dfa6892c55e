import msgspec
import numpy as np
from pytest import approx
from sklearn import metrics

from spamd.evaluation.splits import Case
from spamd.evaluation.summary import Misclassification, summarize_predictions
from spamd.evaluation.trials import Predictions
from spamd.message.document import Document
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings


def build_summary(spam_probabilities, labels, verdicts, keys=None):
    scores = np.log(np.c_[1 - np.array(spam_probabilities), spam_probabilities])
    classes, keys = ["ham", "spam"], keys or range(len(labels))
    cases = [
        Case(
            f"m{key}", key, Sample(Document(f"From: a{key}@x\nSubject: s{key}", ()), classes[label])
        )
        for key, label in zip(keys, labels, strict=True)
    ]
    predictions = Predictions(classes, cases, np.array(labels), scores, verdicts, ["id"])
    return summarize_predictions(predictions, ModelSettings(), "", 2)


def test_metrics_match_known_values():
    spam_probabilities = [0.05, 0.05, 0.95, 0.35, 0.95, 0.99]
    summary = build_summary(
        spam_probabilities, [0, 0, 0, 1, 1, 1], ["ham", "ham", "spam", "unsure", "spam", "spam"]
    )
    assert summary.confusion == {
        "ham": {"ham": 2, "spam": 1, "unsure": 0},
        "spam": {"ham": 0, "spam": 2, "unsure": 1},
    }
    assert (summary.classes["spam"].precision, summary.classes["ham"].precision) == approx(
        (2 / 3, 1)
    )
    assert (summary.ham_flagged, summary.spam_caught, summary.error) == approx(
        (1 / 3, 2 / 3, 2 / 6)
    )
    assert summary.one_minus_auc == approx(1.5 / 9)
    assert summary.spam_missed_at == approx({"0.001": 2 / 3, "0.01": 2 / 3})
    assert summary.calibration_error == approx((0.1 + 0.65 + 2.89 - 2) / 6)
    assert summary.worst == [
        Misclassification("m2", "ham", "spam", approx(0.05), "a2@x", "s2"),
        Misclassification("m3", "spam", "unsure", approx(0.35), "a3@x", "s3"),
    ]


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    spam_probabilities = rng.integers(1, 1000, 5000) / 1000
    labels = (rng.random(5000) < spam_probabilities).astype(int)
    summary = build_summary(spam_probabilities, labels, ["unsure"] * 5000)
    assert summary.one_minus_auc == approx(1 - metrics.roc_auc_score(labels, spam_probabilities))
    assert summary.log_loss == approx(metrics.log_loss(labels, spam_probabilities))
    false_positive_rates, true_positive_rates, _ = metrics.roc_curve(
        labels, spam_probabilities, drop_intermediate=False
    )
    assert summary.spam_missed_at["0.01"] == approx(
        1 - true_positive_rates[false_positive_rates <= 0.01].max()
    )
    assert summary.classes["spam"].precision is None


def test_json_keys_are_stable():
    data = msgspec.to_builtins(build_summary([0.1, 0.99], [0, 0], ["ham", "spam"]))
    assert " ".join(data) == (
        "method preset tested unwanted confusion classes error unsure one_minus_auc log_loss "
        "calibration_error calibration ham_flagged spam_caught spam_missed_at worst "
        "models imprecise"
    )
    assert list(data["classes"]["ham"]) == ["count", "precision", "recall"]
    assert list(data["calibration"][0]) == ["count", "predicted", "observed"]
    assert list(data["worst"][0]) == [
        "source",
        "label",
        "verdict",
        "probability",
        "sender",
        "subject",
    ]


def test_rate_is_imprecise_below_ten_distinct_messages():
    # 9 of 100 ham are flagged, and 10 of 100 spam are missed.
    probabilities = [0.99] * 9 + [0.1] * 91 + [0.01] * 10 + [0.95] * 90
    labels = [0] * 100 + [1] * 100
    verdicts = ["spam" if probability > 0.5 else "ham" for probability in probabilities]
    summary = build_summary(probabilities, labels, verdicts)
    assert set(summary.imprecise) == {
        "ham_flagged",
        "unsure",
        "classes.ham.recall",
        "classes.spam.precision",
        "spam_missed_at.0.001",
        "spam_missed_at.0.01",
    }
    repeated = build_summary(probabilities * 3, labels * 3, verdicts * 3, [*range(200)] * 3)
    assert repeated.imprecise == summary.imprecise


def test_auc_is_undefined_without_spam():
    summary = build_summary([0.1, 0.99], [0, 0], ["ham", "spam"])
    assert (summary.ham_flagged, summary.spam_caught, summary.one_minus_auc) == (0.5, None, None)
