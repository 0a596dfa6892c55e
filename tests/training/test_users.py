"""Users' labels: personal at once, and shared only within bounds."""

import pytest

from spamd.filter import Filter, merge_outcomes
from spamd.model import serialization
from spamd.sources.item import SourceItem
from spamd.storage import model_registry
from spamd.storage.errors import SuspendedUserError
from spamd.storage.labels import count_labels
from spamd.storage.selection import Selection
from spamd.training import training_set
from spamd.training.user_service import erase_user, list_users, set_suspended
from tests.support.samples import build_campaign, build_items

MESSAGE, NEAR_COPY = (build_campaign("spam", "quilt", index) for index in range(2))


@pytest.fixture
def trained(site):
    site.train(build_items(210))
    return site


def get_fitted_counts(site):
    return model_registry.get_base(site.store).samples


def count_disputed(site):
    return count_labels(site.store, Selection(is_disputed=True))[0]


def test_a_correction_applies_to_its_user_alone(trained):
    [before] = trained.classify([NEAR_COPY], "bob")
    trained.correct("ham", MESSAGE, user="Ann")
    assert trained.get_verdict(NEAR_COPY, "ann") == "ham"
    for user in ("bob", None):
        [outcome] = trained.classify([NEAR_COPY], user)
        assert (outcome.scores, outcome.reason) == (before.scores, "model")


def test_a_users_label_overrules_the_administrators_for_that_user(trained):
    trained.correct("ham", MESSAGE)
    trained.correct("spam", MESSAGE, user="ann")
    assert [trained.get_verdict(NEAR_COPY, user) for user in ("ann", "bob")] == ["spam", "ham"]


@pytest.mark.parametrize("pattern", ["ANN", "*"])
def test_a_trusted_users_correction_applies_to_everyone(trained, pattern):
    trained.correct("ham", MESSAGE, user="ann")
    trained.configure_learning(trusted_users=(pattern,))
    assert not trained.is_published()
    trained.apply_changes()
    assert trained.get_verdict(NEAR_COPY, "bob") == "ham"


def test_one_copy_is_spam_only_if_it_is_spam_for_all_and_names_no_correction(trained):
    good = build_campaign("ham", "newsletter")
    trained.correct("ham", MESSAGE, user="ann")
    trained.correct("spam", good, user="ann")
    for item in (MESSAGE, good):
        [outcomes] = trained.load_filter().check_each([(item.parse_document(), [["ann"], ["bob"]])])
        merged = merge_outcomes(outcomes)
        assert (merged.verdict, merged.reason) == ("ham", "model")


def test_explain_names_the_correction_and_its_weights_add_up(trained):
    trained.correct("ham", MESSAGE, user="ann")
    trained.train()
    fields = trained.load_filter().explain(NEAR_COPY.parse_document(), ["ann"]).to_json()
    correction = fields["correction"]
    assert (correction["class"], correction["user"]) == ("ham", "ann")
    assert fields["adjustment"] < 0
    weights = [token["weight"] for token in fields["tokens"]]
    total = sum(weights) + fields["prior"] + fields["adjustment"] + correction["weight"]
    assert total == pytest.approx(fields["score"])
    assert not trained.load_filter().explain(NEAR_COPY.parse_document(), ["bob"]).outcome.correction


def test_a_short_message_is_a_near_copy_only_from_the_same_sender(trained):
    def build_note(sender, index):
        return SourceItem("-", f"From: {sender}\nMessage-ID: <{index}@x>\n\n".encode())

    trained.correct("spam", build_note("a@x", 0), user="ann")
    outcomes = trained.classify([build_note("a@x", 1), build_note("b@x", 2)], "ann")
    assert [outcome.correction is not None for outcome in outcomes] == [True, False]


def test_a_disputed_label_waits_for_three_users_on_near_copies(trained):
    for index, user in enumerate(["ann", "ann", "bob", "carol"]):
        trained.correct("ham", build_campaign("spam", "quilt", index), user=user)
        trained.train()
        expected = (214, 0) if user == "carol" else (210, index + 1)
        assert (get_fitted_counts(trained)["ham"], count_disputed(trained)) == expected


def test_the_administrator_confirms_a_disputed_label(trained):
    trained.correct("ham", MESSAGE, user="ann")
    trained.refit()
    assert (get_fitted_counts(trained)["ham"], count_disputed(trained)) == (210, 1)
    assert trained.confirm(Selection(is_disputed=True)).added == 1
    assert count_disputed(trained) == 0
    assert trained.train().samples["ham"] == 211
    assert trained.get_verdict(NEAR_COPY, "bob") == "ham"


def test_what_the_site_learned_only_from_users_is_protected_too(site):
    for index, user in enumerate("abcdef"):
        for class_name in ("ham", "spam"):
            site.correct(class_name, *build_items(15, [class_name], start=15 * index), user=user)
    site.correct("ham", *(build_campaign("spam", f"c{n}z") for n in range(20)), user="mallory")
    site.train()
    reports = {report.user: report.disputed for report in list_users(site)}
    assert reports == dict.fromkeys("abcdef", 0) | {"mallory": 20}


def test_a_users_share_of_the_fit_is_capped(trained, monkeypatch):
    monkeypatch.setattr(training_set, "MAX_LABELS_PER_USER", 7)
    trained.correct("spam", *build_items(30, ["spam"], start=1000), user="ann")
    trained.correct("spam", *build_items(3, ["spam"], start=2000), user="bob")
    assert trained.train().samples["spam"] == 220


def test_an_adjustment_generalizes_for_its_user_alone(trained):
    trained.correct("spam", *build_items(20, ["news"]), user="ann")
    trained.correct("ham", *build_items(20, ["news"], start=100), user="bob")
    trained.train()
    unseen = build_items(10, ["news"], start=900)
    adjustments = {
        user: [outcome.adjustment for outcome in trained.classify(unseen, user)]
        for user in ("ann", "bob", "carol")
    }
    assert min(adjustments["ann"]) > 0 > max(adjustments["bob"])
    assert set(adjustments["carol"]) == {0}
    assert trained.count_verdicts(build_items(50, ["ham"], start=900), "ann") == {"ham": 50}


def test_a_suspended_users_labels_are_ignored_until_resume(trained):
    clean_id = trained.load_filter().model.id
    trained.correct("ham", MESSAGE, *build_items(5, ["ham"], start=900), user="ann")
    trained.train()
    full_id = trained.load_filter().model.id
    set_suspended(trained, "ANN", is_suspended=True)
    trained.apply_changes()
    assert trained.load_filter().model.id == clean_id
    with pytest.raises(SuspendedUserError):
        trained.correct("ham", NEAR_COPY, user="ann")
    set_suspended(trained, "ann", is_suspended=False)
    trained.apply_changes()
    assert trained.load_filter().model.id == full_id


@pytest.mark.parametrize("is_pinned", [False, True])
def test_erasing_removes_a_users_text_name_and_models(trained, is_pinned):
    clean = model_registry.get_base(trained.store)
    secret = build_campaign("ham", "xylophonist")
    trained.correct("ham", secret, user="zebedee")
    trained.correct("ham", *build_items(1, ["spam"]), user="zebedee")
    tainted = trained.train()
    trained.train(build_items(1, start=900))
    if is_pinned:
        trained.refitter.roll_back(tainted)

    summary, model_count = erase_user(trained, "Zebedee")
    assert (summary.forgotten, summary.still_labelled, model_count) == (2, 1, 2)
    assert trained.count_samples() == {"ham": 211, "spam": 211}
    assert list_users(trained) == []
    versions = model_registry.list_versions(trained.store)
    assert [version.cause for version in versions] == ["train", "rebuild"]
    assert versions[0] == clean
    for path in filter(lambda path: path.is_file(), trained.config.state.rglob("*")):
        assert b"xylophonist" not in path.read_bytes()
        assert b"zebedee" not in path.read_bytes()


def test_an_exported_model_has_the_sites_corrections_and_no_users(trained):
    other = build_campaign("spam", "other")
    trained.configure_learning(trusted_users=("walter",))
    trained.correct("ham", MESSAGE, user="walter")
    trained.correct("ham", other, user="zebedee")
    data = serialization.encode_model(trained.load_filter().model.remove_personal_data())
    assert b"zebedee" not in data
    assert b"walter" not in data
    assert Filter(serialization.decode_model(data)).check(NEAR_COPY.content).verdict == "ham"
