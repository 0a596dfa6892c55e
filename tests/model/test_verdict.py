import msgspec
import numpy as np
import pytest
from pytest import approx

from spamd.model.settings import Costs, ModelSettings
from spamd.model.starter import load_starter
from spamd.model.verdict import VerdictPolicy

HIGH_KNOWN_IMPORTANCE = [100.0] * 4


def get_verdict(probabilities, **settings):
    model = load_starter().replace(samples=dict.fromkeys(probabilities, 9))
    values = list(probabilities.values())
    return VerdictPolicy(model, ModelSettings(**settings)).decide(
        values, values, HIGH_KNOWN_IMPORTANCE
    )[0]


@pytest.mark.parametrize(
    ("probabilities", "settings", "expected"),
    [
        ({"ham": 0.08, "spam": 0.92}, {}, "spam"),
        ({"ham": 0.09, "spam": 0.91}, {}, "unsure"),
        ({"ham": 0.79, "spam": 0.21}, {}, "unsure"),
        ({"ham": 0.8, "spam": 0.2}, {}, "ham"),
        ({"ham": 0.3, "spam": 0.7}, {"spam_threshold": 0.6}, "spam"),
        ({"ham": 0.6, "spam": 0.4}, {"ham_threshold": 0.5}, "ham"),
        ({"ham": 0.02, "spam": 0.98}, {"costs": Costs(flagged_ham=99)}, "unsure"),
        ({"ham": 0.24, "spam": 0.76}, {"costs": Costs(flagged_ham=6, missed_spam=2)}, "spam"),
        ({"ham": 0.05, "phishing": 0.5, "spam": 0.45}, {}, "phishing"),
        ({"ham": 0.4, "news": 0.45, "spam": 0.15}, {}, "news"),
        ({"ham": 0.4, "news": 0.45, "spam": 0.15}, {"unwanted": ("News", "spam")}, "unsure"),
        ({"a": 0.25, "b": 0.3, "c": 0.45}, {}, "c"),
        ({"a": 0.45, "b": 0.55}, {}, "unsure"),
    ],
)
def test_verdict_for_probabilities_and_settings(probabilities, settings, expected):
    assert get_verdict(probabilities, **settings) == expected


def get_capped_threshold(ham_probabilities, max_fraction):
    model = load_starter().replace(
        starter_weight=0.0,
        held_out_scores=np.log(np.c_[1 - ham_probabilities, ham_probabilities]),
        held_out_labels=np.zeros(len(ham_probabilities), int),
    )
    return VerdictPolicy(model, ModelSettings(max_flagged_ham=max_fraction)).spam_threshold


@pytest.mark.parametrize("max_fraction", [0.05, 0.01, 0.001, 0.0001])
def test_max_flagged_ham_raises_the_threshold_to_that_fraction(max_fraction):
    threshold = get_capped_threshold(np.arange(1, 1000) / 1000, max_fraction)
    assert 1 - threshold == approx(max_fraction, rel=0.1)


@pytest.mark.parametrize("max_fraction", [0.0001, 0.01, 0.2, 0.9])
@pytest.mark.parametrize("count", [5, 5000])
def test_max_flagged_ham_never_lowers_the_threshold(max_fraction, count):
    assert get_capped_threshold(np.linspace(0.001, 0.02, count), max_fraction) == 0.92


@pytest.mark.parametrize("count", [30, 300, 1500, 5000])
def test_one_outlier_barely_moves_the_capped_threshold(count):
    ham = 1 / (1 + np.exp(-np.random.default_rng(0).logistic(-4, 1, count)))
    before = get_capped_threshold(ham, 0.001)
    after = get_capped_threshold(np.append(ham, 0.999999), 0.001)
    assert after == approx(before, abs=0.03)


def test_max_flagged_ham_keeps_default_threshold_without_held_out_scores():
    assert VerdictPolicy(load_starter(), ModelSettings(max_flagged_ham=0.3)).spam_threshold == 0.92


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"spam_threshold": 0.9, "max_flagged_ham": 0.01}, "keep one"),
        ({"spam_threshold": 0.5, "ham_threshold": 0.6}, "lower it"),
        ({"spam_threshold": 90}, "< 1"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert(settings, ModelSettings)
