import numpy as np
import pytest
from pytest import approx

from spamd import Filter
from spamd.message.document import Document
from spamd.model import fit as fit_module
from spamd.model.calibration import Calibration, fit_calibration
from spamd.model.fit import fit_model
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings
from spamd.model.starter import load_starter
from spamd.model.weight_matrix import softmax
from tests.model import mail

SETTINGS = ModelSettings()


@pytest.fixture(scope="module")
def model():
    return fit_model(mail.generate_samples(200, "ham", "spam"), SETTINGS)


def get_verdicts(model, documents):
    return [outcome.verdict for outcome in Filter(model).check_all(documents)]


def test_fit_is_deterministic_and_consumes_samples_once(model):
    progress_calls = []
    refitted = fit_model(
        iter(mail.generate_samples(200, "ham", "spam")),
        SETTINGS,
        lambda *n: progress_calls.append(n),
    )
    assert refitted.id == model.id == model.replace(created=5.0).id
    assert progress_calls == [(0, 4), (1, 4), (2, 4), (3, 4), (4, 4)]
    assert (model.samples, model.held_out.count) == ({"ham": 200, "spam": 200}, 400)


def test_multiclass_verdicts_and_top_tokens():
    topics = ["ham", "newsletter", "phishing", "spam"]
    model = fit_model(mail.generate_samples(30, *topics), SETTINGS)
    assert not model.uses_starter
    assert get_verdicts(model, [mail.generate_document(topic, "new") for topic in topics]) == topics
    for topic in topics:
        assert all(topic[::-1] in token for token, _ in model.top_tokens[topic])
        assert len(model.top_tokens[topic]) == 20


@pytest.mark.parametrize(
    ("samples", "settings"),
    [
        (mail.generate_samples(9, "phishing"), SETTINGS),
        (mail.generate_samples(1, "ham", "phishing"), SETTINGS),
        (mail.generate_samples(9, "spam"), ModelSettings(preset="set-of-words")),
        ([], ModelSettings(preset="set-of-words")),
        ([Sample(Document.from_text(""), label) for label in ("a", "b")] * 5, SETTINGS),
    ],
)
def test_insufficient_samples_give_unsure(samples, settings):
    documents = [mail.generate_document(topic, "new") for topic in ("ham", "spam", "phishing")]
    assert get_verdicts(fit_model(samples, settings), documents) == ["unsure"] * 3


def test_unknown_features_give_unsure(model):
    documents = [Document.from_text(text) for text in ("", "zzqx", "ᚠᚢᚦᚨᚱ")]
    assert (
        get_verdicts(model, documents) == get_verdicts(load_starter(), documents) == ["unsure"] * 3
    )


def test_max_cells_prunes_rare_features(monkeypatch):
    monkeypatch.setattr(fit_module, "MAX_CELLS", 2000)
    model = fit_model(mail.generate_samples(50, "ham", "other"), SETTINGS)
    assert 200 < len(model.vocabulary) <= 500
    assert get_verdicts(model, [mail.generate_document("other", "new")]) == ["other"]


def test_calibration_recovers_scale_and_priors():
    rng = np.random.default_rng(0)
    log_likelihoods, priors = rng.normal(size=(20_000, 3)), np.log([0.6, 0.3, 0.1])
    probabilities = softmax(priors + 2 * log_likelihoods)
    labels = (rng.random((20_000, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    calibration, _ = fit_calibration(
        log_likelihoods, labels, np.zeros(3, bool), Calibration(3.0, np.zeros(3))
    )
    assert (calibration.scale, *calibration.log_priors) == approx((2, *priors), abs=0.06)


def test_class_imbalance_does_not_raise_spam_prior():
    labels, initial = np.repeat([0, 1], [100, 900]), Calibration(1.0, np.zeros(2))
    calibration, _ = fit_calibration(np.zeros((1000, 2)), labels, np.array([False, True]), initial)
    assert np.exp(calibration.log_priors) == approx([0.5, 0.5], abs=0.01)
