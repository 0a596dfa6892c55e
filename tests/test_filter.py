import pytest
from hypothesis import given
from pytest import approx

from spamd import Filter
from spamd.message.document import Document
from spamd.model import serialization
from spamd.model.fit import fit_model
from spamd.model.settings import PRESETS, ModelSettings
from spamd.model.starter import load_starter
from spamd.storage.state_directory import replace_file
from tests.message.strategies import messages
from tests.model import mail

STARTER_FILTER = Filter(load_starter())
TOPICS = "ham", "newsletter", "spam"


def test_load_accepts_model_file_or_state_directory(tmp_path):
    assert Filter.load(tmp_path).check(b"").headers[2] == (
        "X-Spam-Model",
        f"{load_starter().id} (starter)",
    )
    assert Filter.for_site(tmp_path / "missing").model.uses_starter
    with pytest.raises(FileNotFoundError):
        Filter.load(tmp_path / "missing.model")

    model = fit_model(mail.generate_samples(9, *TOPICS), ModelSettings())
    replace_file(tmp_path / "current.model", serialization.encode_model(model))
    for path in tmp_path, str(tmp_path / "current.model"):
        assert Filter.load(path).check(b"").headers[2] == ("X-Spam-Model", model.id)


def test_outcome_fields_and_stamped_headers():
    model = fit_model(mail.generate_samples(40, *TOPICS), ModelSettings())
    raw = b"Subject: hi\r\n\r\n" + mail.generate_text("newsletter", "new").encode()
    default_outcome = Filter(model).check(raw)
    overridden_outcome = Filter(model, ModelSettings(unwanted=("newsletter", "spam"))).check(raw)
    assert (default_outcome.verdict, default_outcome.unwanted, overridden_outcome.unwanted) == (
        "newsletter",
        False,
        True,
    )
    assert default_outcome.spam_probability == default_outcome.probabilities["spam"]
    assert overridden_outcome.spam_probability == approx(1 - default_outcome.probabilities["ham"])
    added_headers = (
        f"X-Spam-Probability: {default_outcome.spam_probability:.4f}\r\n"
        f"X-Spam-Model: {model.id}\r\n"
    )
    expected = b"X-Spam-Class: newsletter\r\n" + added_headers.encode() + raw
    assert default_outcome.stamp(b"X-Spam-Class: ham\r\n" + raw) == expected


def test_check_accepts_bytes_like_and_rejects_str():
    raw = b"Content-Type: multipart/mixed; boundary=b\n\n--b\n\nhello"
    assert (
        STARTER_FILTER.check(bytearray(raw))
        == STARTER_FILTER.check(memoryview(raw))
        == STARTER_FILTER.check(raw)
    )
    with pytest.raises(TypeError, match="check_text"):
        STARTER_FILTER.check("Subject: hi")


@given(messages)
def test_batch_and_single_message_scores_are_equal(raw):
    documents = [
        mail.generate_document("ham", 0),
        Document.parse(raw),
        mail.generate_document("spam", 0),
    ]
    assert list(STARTER_FILTER.check_all(documents))[1] == STARTER_FILTER.check(raw)


@pytest.mark.parametrize("preset", PRESETS)
def test_explanation_weights_sum_to_score(preset):
    spam_filter = Filter(
        fit_model(mail.generate_samples(20, *TOPICS), ModelSettings(preset=preset))
    )
    explanation = spam_filter.explain(
        Document.from_text(f"{mail.generate_text('spam', 'new')} mahak unknown")
    )
    assert (explanation.toward, explanation.against) == ("spam", "ham")
    assert (
        explanation.score == explanation.outcome.scores["spam"] - explanation.outcome.scores["ham"]
    )
    assert explanation.prior + sum(weight for _, weight in explanation.tokens) == approx(
        explanation.score, abs=1e-9
    )
    assert dict(explanation.tokens)["mahak"] < 0
    assert abs(dict(explanation.tokens).get("unknown", 0)) < 0.1  # only its shape is known
