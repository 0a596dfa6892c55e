"""Accuracy regression tests on real corpora. docs/accuracy.md has the measured values."""

import functools
import statistics

import numpy as np
import pytest

from spamd import Filter
from spamd.features.zones import extract_body
from spamd.message.document import Document, Part
from spamd.model.fit import fit_model
from spamd.model.holdout_metrics import compute_rank_error
from spamd.model.settings import ModelSettings
from tests.model import mail

# Corpus -> (lower of bogofilter's and rspamd's 1-AUC, minimum spam recall).
BASELINES = {
    "spamassassin/random": (0.000362, 0.9),
    "spamassassin/by-date": (0.00781, 0.9),
    "sms": (0.02556, 0.85),
    "chinese": (0.01023, 0.9),
}


@pytest.fixture(scope="module")
def fit_corpus(corpus):
    @functools.cache
    def fit_and_load_test_split(name):
        directory = corpus(name.partition("/")[0]).parent / name
        spam_filter = Filter(
            fit_model(mail.read_corpus_directory(directory / "train"), ModelSettings())
        )
        return spam_filter, mail.read_corpus_directory(directory / "test")

    return fit_and_load_test_split


def classify_samples(spam_filter, samples):
    """Return the log odds of spam, whether each message was flagged, and whether it is spam."""
    outcomes = list(spam_filter.check_all(sample.document for sample in samples))
    log_odds = np.array([outcome.scores["spam"] - outcome.scores["ham"] for outcome in outcomes])
    flagged = np.array([outcome.unwanted for outcome in outcomes])
    return log_odds, flagged, np.array([sample.label == "spam" for sample in samples])


def test_rank_error_is_a_fifth_of_peers_with_low_false_positive_rate(fit_corpus):
    gains, ham_flagged = [], []
    for name, (peer_rank_error, min_recall) in BASELINES.items():
        log_odds, flagged, spam = classify_samples(*fit_corpus(name))
        gains.append(min(peer_rank_error / compute_rank_error(log_odds, spam), 20))
        ham_flagged.extend(flagged[~spam])
        assert flagged[spam].mean() >= min_recall
    assert min(gains) >= 1
    assert statistics.geometric_mean(gains) >= 5
    assert np.mean(ham_flagged) <= 0.0025


def test_multiclass_accuracy_on_newsgroups(fit_corpus):
    spam_filter, test_samples = fit_corpus("newsgroups")
    outcomes = spam_filter.check_all(sample.document for sample in test_samples)
    assert (
        np.mean(
            [
                outcome.verdict == sample.label
                for outcome, sample in zip(outcomes, test_samples, strict=True)
            ]
        )
        >= 0.769
    )


@pytest.mark.parametrize(("name", "bogofilter_rank_error"), [("sms", 0.1), ("chinese", 0.1)])
def test_rank_error_with_25_samples_per_class(corpus, name, bogofilter_rank_error):
    samples = mail.read_corpus_directory(corpus(name) / "train")
    spam_filter = Filter(fit_model(samples[:25] + samples[-25:], ModelSettings()))
    log_odds, _, spam = classify_samples(
        spam_filter, mail.read_corpus_directory(corpus(name) / "test")
    )
    assert compute_rank_error(log_odds, spam) < bogofilter_rank_error / 2


def test_appended_ham_text_rarely_flips_spam_to_ham(fit_corpus):
    spam_filter, test_samples = fit_corpus("spamassassin/random")
    ham_texts = [
        extract_body(document.parts)[0] for document, label, *_ in test_samples if label == "ham"
    ]
    padded_spam = [
        Document(
            document.header,
            (*document.parts, Part("text/plain", "", " ".join(ham_texts[index:][:9]))),
        )
        for index, document in enumerate(
            document for document, label, *_ in test_samples if label == "spam"
        )
    ]
    assert (
        np.mean([outcome.verdict == "ham" for outcome in spam_filter.check_all(padded_spam)]) < 0.08
    )
