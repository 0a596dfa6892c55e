import email.utils

import msgspec
import pytest

from spamd.config.learning import LearningSettings
from spamd.errors import UserError
from spamd.evaluation import online
from spamd.evaluation.formatting import format_online_description
from spamd.evaluation.online import OnlineCounts
from spamd.evaluation.simulated_site import create_simulated_site, evaluate_online
from spamd.evaluation.splits import Case
from spamd.message.document import Document
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings
from spamd.storage.digest import compute_message_digest
from tests.model import mail

SETTINGS = ModelSettings()


def build_case(label, hour, text=None):
    date = "" if hour is None else email.utils.formatdate(10**9 + hour * 3600)
    raw = f"Date: {date}\n\n{text or mail.generate_text(label, hour)}\n".encode()
    return Case(f"{label}{hour}", compute_message_digest(raw), Sample(Document.parse(raw), label))


class ScriptedFilter:
    """Returns each message's text as its verdict, and records the calls."""

    def __init__(self):
        self.calls = []

    def classify_message(self, message):
        self.calls.append(("classify", message.case.name))
        return message.case.sample.document.parts[0].text

    def learn_message(self, message):
        self.calls.append(("learn", message.case.name))


@pytest.mark.parametrize(
    ("feedback", "expected_indices"),
    [
        ("errors", [1, 2, 3, 4]),
        ("seeded", [0, 1, 2, 3, 4]),
        ("mistakes", [2, 3, 4]),
        ("all", [0, 1, 2, 3, 4, 5]),
    ],
)
def test_feedback_follows_the_verdict_and_precedes_the_next_message(
    monkeypatch, feedback, expected_indices
):
    monkeypatch.setattr(online, "SEED_COUNT", 1)
    pairs = [(label, verdict) for label in ("ham", "spam") for verdict in ("ham", "unsure", "spam")]
    cases = [build_case(label, hour, verdict) for hour, (label, verdict) in enumerate(pairs)]
    stream, scripted = online.build_stream(cases[::-1], SETTINGS), ScriptedFilter()
    results = list(online.replay_stream(stream, scripted, feedback))
    assert scripted.calls == [
        (call, case.name)
        for index, case in enumerate(cases)
        for call in (["classify", "learn"] if index in expected_indices else ["classify"])
    ]
    assert OnlineCounts.from_results(results) == OnlineCounts(
        ham=3,
        spam=3,
        flagged_ham=1,
        missed_spam=2,
        mistakes=3,
        unsure_ham=1,
        unsure_spam=1,
        learned=len(expected_indices),
    )


def test_stream_is_binary_dated_and_independent_of_source_order():
    cases = [build_case("work", 1), build_case("phishing", 1), build_case("news", None)]
    stream = online.build_stream(cases, SETTINGS)
    assert {message.case.name: message.label for message in stream} == {
        "work1": "ham",
        "phishing1": "spam",
    }
    assert online.build_stream(cases[::-1], SETTINGS) == stream


@pytest.mark.parametrize(
    ("labels_and_hours", "preset", "expected_error"),
    [
        ([("ham", None), ("spam", None), ("spam", 1)], None, "2 of 3 messages have no date"),
        ([("work", 1), ("news", 2)], None, "found no spam"),
        ([("ham", None), ("spam", 1), ("junk", 2)], None, "found no ham"),
        ([("ham", 1), ("spam", 2)], "bag-of-words", "preset bag-of-words has no starter"),
    ],
)
def test_unusable_input_raises_user_error(labels_and_hours, preset, expected_error):
    cases = [build_case(label, hour) for label, hour in labels_and_hours]
    with pytest.raises(UserError, match=expected_error):
        evaluate_online(cases, ModelSettings(preset=preset), LearningSettings())


def test_correction_applies_to_a_copy_before_any_refit():
    text = mail.generate_text("spam", 0)
    cases = [build_case("spam", 0, text), build_case("spam", 1, text), build_case("ham", 2)]
    with create_simulated_site(SETTINGS, LearningSettings()) as site:
        first, copy, _ = online.replay_stream(online.build_stream(cases, SETTINGS), site)
    assert (first.is_learned, copy.verdict, site.refit_count) == (True, "spam", 0)
    assert not site.service.config.state.exists()


def test_refit_by_age_follows_the_dates_of_the_mail():
    cases = [build_case(("ham", "spam")[hour % 2], hour) for hour in range(41)]
    *stream, last = online.build_stream(cases, SETTINGS)
    with create_simulated_site(SETTINGS, LearningSettings()) as site:
        for message in stream:
            site.learn_message(message)
        site.classify_message(last)
        assert (site.refit_count, site.filter.model.uses_starter) == (1, False)
        site.learn_message(last)
        for hours, expected_count in (23.9, 1), (24.1, 2):
            site.classify_message(last._replace(timestamp=last.timestamp + hours * 3600))
            assert site.refit_count == expected_count


def test_summary_counts_every_message_and_reports_progress():
    cases = [build_case(("work", "junk")[hour % 2], hour) for hour in range(60)]
    calls = []
    summary = evaluate_online(
        [*cases, build_case("work", None)],
        msgspec.structs.replace(SETTINGS, unwanted=("junk",)),
        LearningSettings(),
        "all",
        lambda *progress: calls.append(progress),
    )
    assert calls == [(count, 60) for count in range(1, 61)]
    assert (summary.tested, summary.undated, summary.total.learned) == (60, 1, 60)
    assert [period.counts.ham + period.counts.spam for period in summary.periods] == [12] * 5
    assert 0 < summary.scored_by_starter < 60
    assert summary.periods[0].counts.missed_spam > summary.periods[-1].counts.mistakes == 0


@pytest.mark.parametrize("feedback", online.FEEDBACK_MODES)
def test_every_feedback_mode_has_a_description(feedback):
    cases = [build_case("ham", 0), build_case("spam", 1)]
    summary = evaluate_online(cases, SETTINGS, LearningSettings(), feedback)
    assert " labelled." in format_online_description(summary)
