import math
import random

import numpy as np
import pytest
from pytest import approx
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

from spamd import Filter
from spamd.message.document import Document
from spamd.model.fit import fit_model
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings
from spamd.sources.reader import SourceReader
from tests.model import mail

POSTS = {
    "0": [
        "my dog has flea problems help please",
        "my dalmation is so cute I love him",
        "mr licks ate my steak how to stop him",
    ],
    "1": [
        "maybe not take him to dog park stupid",
        "stop posting stupid worthless garbage",
        "quit buying worthless dog food stupid",
    ],
}
ADDITIONAL_POSTS = {
    "2": ["i love you", "you kiss me", "can i hug you"],
    "3": ["1 4 3", "5 2 3", "1 2 3"],
    "4": ["hate heng no", "refuse me ache"],
}


def train_filter(posts, preset="set-of-words", shortest_word=1, **settings):
    samples = [Sample(Document.from_text(t), label) for label in posts for t in posts[label]]
    return Filter(
        fit_model(samples, ModelSettings(preset=preset, shortest_word=shortest_word, **settings))
    )


def get_scores(spam_filter, text):
    return list(spam_filter.check_text(text).scores.values())


def test_scores_match_textbook_example():
    spam_filter = train_filter(POSTS)
    assert len(spam_filter.model.vocabulary) == 32
    assert get_scores(spam_filter, "stupid")[1] - math.log(0.5) == approx(-1.65823, abs=5e-6)
    assert get_scores(spam_filter, "my")[0] - math.log(0.5) == approx(-1.87180, abs=5e-6)
    assert get_scores(spam_filter, "love my dalmation") == approx([-7.6948, -9.8267], abs=5e-5)
    assert get_scores(spam_filter, "Stupid, STUPID garbage! unknown") == approx(
        [-7.2093, -4.7028], abs=5e-5
    )


def test_zero_smoothing_gives_zero_probabilities():
    spam_filter = train_filter(POSTS, smoothing=0)
    assert spam_filter.model.top_tokens["1"][0] == ("stupid", approx(0.157895, abs=5e-7))
    assert spam_filter.check_text("stupid").scores["0"] == -math.inf
    assert spam_filter.check_text("stupid").probabilities == {"0": 0, "1": 1}
    assert spam_filter.check_text("stupid love").probabilities == {"0": 0.5, "1": 0.5}


def test_multiclass_score():
    outcome = train_filter(POSTS | ADDITIONAL_POSTS).check_text("love you kiss you")
    assert (outcome.verdict, outcome.scores["2"]) == ("2", approx(-6.2226, abs=5e-5))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 1 / 3 * 2 / 5),
        ({"preset": "bag-of-words"}, 1 / 3 * (3 / 6) ** 2),
        ({"smoothing": 0.5}, 1 / 3 * 1.5 / 5),
        ({"smoothing": 0.5, "denominator": "classes"}, 1 / 3 * 1.5 / (3 + 1)),
        ({"smoothing": 0.5, "denominator": "vocabulary"}, 1 / 3 * 1.5 / (3 + 2.5)),
        ({"smoothed_prior": True}, 2 / 5 * 2 / 5),
        ({"shortest_word": 3}, 1 / 3 * 2 / 4),
        ({"stop_words": ("WIN",)}, 1 / 3),
    ],
)
def test_hyperparameters_change_score_formula(settings, expected):
    spam_filter = train_filter({"ham": ["tea", "cake"], "spam": ["win win a car"]}, **settings)
    assert spam_filter.check_text("win win").scores["spam"] == approx(math.log(expected))


@pytest.mark.parametrize("ham_label", ["ham", "wanted"])
def test_tie_resolves_to_ham_class(ham_label):
    assert train_filter({"spam": ["a"], ham_label: ["b"]}).check_text("").verdict == ham_label


def test_scores_on_sms_corpus(corpus):
    items = SourceReader().read_labelled([str(corpus("sms") / "SMSSpamCollection")])
    samples = (Sample(item.parse_document(), item.label) for item in items)
    spam_filter = Filter(fit_model(samples, ModelSettings(preset="set-of-words")))
    assert spam_filter.model.samples == {"ham": 4827, "spam": 747}
    spam = (
        "As a valued cutomer, I am pleased to advise you that following recent review "
        "of your Mob No"
    )
    ham = "Please don't text me anymore. I have nothing else to say"
    assert get_scores(spam_filter, spam) == approx([-83.5607, -69.8069], abs=5e-5)
    assert get_scores(spam_filter, ham) == approx([-53.1306, -59.5029], abs=5e-5)


@pytest.mark.parametrize(("distinct", "expected_error_rate"), [(False, 0.040), (True, 0.051)])
def test_error_rate_on_fifty_emails_corpus(corpus, distinct, expected_error_rate):
    samples = mail.read_corpus_directory(corpus("fifty-emails"))
    samples = list(dict.fromkeys(samples)) if distinct else samples
    assert len(samples) == (41 if distinct else 50)
    rng, errors = random.Random(0), []
    for _ in range(2000):
        rng.shuffle(samples)
        spam_filter = Filter(fit_model(samples[10:], ModelSettings(preset="bag-of-words")))
        outcomes = spam_filter.check_all(sample.document for sample in samples[:10])
        errors += [
            outcome.verdict != sample.label
            for outcome, sample in zip(outcomes, samples, strict=False)
        ]
    assert np.mean(errors) == approx(expected_error_rate, abs=0.004)


@pytest.mark.parametrize("preset", ["set-of-words", "bag-of-words"])
def test_scores_match_scikit_learn(preset):
    posts = {
        t: [mail.generate_text(t, n) for n in range(len(t))] for t in ("ham", "spam", "phishing")
    }
    test_texts = [mail.generate_text(topic, "test") for topic in ("ham", "spam", "other")]
    vectorizer = CountVectorizer(token_pattern=r"\w{3,}", binary=preset == "set-of-words")
    counts = vectorizer.fit_transform([text for texts in posts.values() for text in texts])
    oracle = MultinomialNB(alpha=0.3).fit(counts, [t for t in posts for _ in posts[t]])
    spam_filter = train_filter(posts, preset, 3, smoothing=0.3, denominator="vocabulary")
    expected = oracle.predict_joint_log_proba(vectorizer.transform(test_texts))
    assert np.array([get_scores(spam_filter, text) for text in test_texts]) == approx(
        expected, abs=1e-9
    )
