"""The starter flags only blatant spam. docs/accuracy.md has the measured values."""

import os
from pathlib import Path

import numpy as np
import pytest

from spamd import Filter
from spamd.message.document import Document
from spamd.model import starter
from spamd.model.build_starter import build_starter, compute_calibration
from spamd.model.verdict import HAM_THRESHOLD, SPAM_THRESHOLD
from spamd.model.weight_matrix import softmax
from tests.model import synthetic_ham

MAX_FALSE_POSITIVE_RATE = 0.003

# Model-written.
BLATANT_SPAM = [
    ("URGENT BUSINESS PROPOSAL", "Dear Sir, I am the son of the late minister of finance of "
     "Nigeria. I need your assistance to transfer the sum of US$25,000,000 (twenty five million "
     "dollars) into your bank account. This transaction is 100% risk free and strictly "
     "confidential. You will receive 30% of the total funds. Please reply urgently with your "
     "private phone and fax number. God bless you."),
    ("MAKE MONEY FAST!!! Guaranteed income", "Earn $5,000 a week working from home! No experience "
     "needed. This amazing business opportunity is 100% FREE and guaranteed. Be your own boss and "
     "get financial freedom now! Click here to order today. This is not spam. To be removed from "
     "our mailing list, reply with REMOVE in the subject line."),
    ("Cheap Viagra, no prescription needed!", "Order Viagra and weight loss pills online at the "
     "lowest prices! 100% guaranteed or your money back. No doctor visit, discreet shipping. Lose "
     "weight while you sleep! Click here now for this FREE limited time offer. To be removed from "
     "future mailings click here."),
]  # fmt: skip


@pytest.fixture(scope="module")
def starter_filter():
    return Filter(starter.load_starter())


@pytest.fixture(scope="module")
def starter_build(corpus):
    for name in "spamassassin", "transactional":
        corpus(name)  # skips or fails if the archive is missing
    return build_starter(Path(os.environ["SPAMD_CORPORA"]))


def compute_flagged_fraction(spam_filter, documents):
    return np.mean([outcome.unwanted for outcome in spam_filter.check_all(documents)])


def test_false_positive_rate_on_each_held_out_source(starter_build):
    rates = {
        name: compute_flagged_fraction(Filter(starter_build.held_out_models[name]), documents)
        for name, documents in starter_build.sources.items()
    }
    assert len(rates) == 15
    assert max(rates.values()) <= MAX_FALSE_POSITIVE_RATE, rates


def test_held_out_models_differ_from_each_other_and_from_the_starter(starter_build):
    models = [starter_build.model, *starter_build.held_out_models.values()]
    assert len({model.id for model in models}) == len(models)


def test_shipped_starter_is_reproducible(starter_build):
    built, shipped = starter_build.model, starter.load_starter()
    assert built.vocabulary.to_bytes() == shipped.vocabulary.to_bytes()
    # The last bits of a logarithm vary with the processor.
    assert np.abs(built.matrix.rows - shipped.matrix.rows).mean() < 1e-3
    assert built.calibration.scale == pytest.approx(shipped.calibration.scale, abs=0.02)
    assert built.calibration.log_priors == pytest.approx(shipped.calibration.log_priors, abs=0.02)
    assert built.matrix.damping == shipped.matrix.damping == shipped.starter_weight == 1.0


def test_shipped_starter_is_within_size_limit():
    assert starter.PATH.stat().st_size < 3_000_000


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (-3, 0.1), (5, 20)])
def test_calibration_meets_target_rates_for_any_score_range(offset, scale):
    rng = np.random.default_rng(0)
    hard_source = offset + rng.exponential(scale, 100_000)
    easy_source = offset - rng.exponential(scale, 900_000)
    calibration = compute_calibration([easy_source, hard_source])
    log_likelihoods = np.column_stack([np.zeros_like(hard_source), hard_source])
    probabilities = softmax(calibration.compute_scores(log_likelihoods))[:, 1]
    assert np.sum(probabilities > HAM_THRESHOLD) == pytest.approx(0.02 * 1_000_000, rel=0.01)
    assert np.mean(probabilities >= SPAM_THRESHOLD) == pytest.approx(0.001, rel=0.3)


@pytest.mark.parametrize("category", synthetic_ham.CATEGORIES)
def test_synthetic_ham_is_not_flagged(starter_filter, category):
    messages = synthetic_ham.build_messages(category)
    assert [raw for raw in messages if starter_filter.check(raw).unwanted] == []


@pytest.mark.parametrize("body_format", synthetic_ham.BODY_FORMATS)
def test_blatant_spam_is_flagged(starter_filter, body_format):
    for subject, text in BLATANT_SPAM:
        raw = synthetic_ham.build_message(subject, text, body_format)
        assert starter_filter.check(raw).verdict == "spam", subject


@pytest.mark.parametrize("body_format", synthetic_ham.BODY_FORMATS)
def test_spam_subject_without_text_is_not_flagged(starter_filter, body_format):
    raw = synthetic_ham.build_message("FREE money", "", body_format)
    assert not starter_filter.check(raw).unwanted


@pytest.mark.parametrize("name", ["modern", "list-archive", "chinese", "sms", "users"])
def test_false_positive_rate_on_other_corpora(starter_filter, corpus, name):
    documents = [Document.parse(path.read_bytes()) for path in corpus(name).glob("**/ham/*")]
    assert len(documents) >= 600
    assert compute_flagged_fraction(starter_filter, documents) <= MAX_FALSE_POSITIVE_RATE
