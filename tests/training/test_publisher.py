"""What is served after each kind of change by the administrator."""

import math

import msgspec
import pytest

from spamd.errors import UserError
from spamd.model import serialization
from spamd.model.fit import fit_model
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings
from spamd.sources.item import SourceItem
from spamd.storage import model_registry
from spamd.storage.change_summary import ChangeSummary
from spamd.storage.labels import Label
from spamd.storage.selection import Selection
from spamd.storage.state_directory import replace_file
from spamd.training import refitter
from spamd.training.validation import compare_verdicts
from tests.support.samples import (
    add_delivery_headers,
    build_campaign,
    build_items,
    build_mislabelled,
)

MESSAGE, NEAR_COPY = (build_campaign("spam", "quilt", index) for index in range(2))
OTHERS = [build_campaign(topic, f"{topic}x{n}y") for topic in ("ham", "spam") for n in range(10)]


def get_scores(site, items=(MESSAGE, NEAR_COPY, *OTHERS)):
    return [outcome.scores for outcome in site.classify(items)]


def get_base(site):
    return model_registry.get_base(site.store)


@pytest.fixture
def trained(site):
    site.train(build_items(210))
    assert site.get_verdict(MESSAGE) == "spam"
    return site


def test_a_correction_flips_near_copies_for_everyone_and_moves_nothing_else(trained):
    before = get_scores(trained, OTHERS)
    trained.correct("ham", SourceItem("copy", add_delivery_headers(MESSAGE.content)))
    for user in (None, "ann"):
        outcomes = trained.classify([MESSAGE, NEAR_COPY], user)
        assert [(x.verdict, x.reason) for x in outcomes] == [("ham", "correction")] * 2
    assert get_scores(trained, OTHERS) == before


def test_many_corrections_are_found_through_the_index(trained):
    before = get_scores(trained, OTHERS)
    trained.correct("ham", *(build_campaign("spam", f"c{n}z") for n in range(400)))
    assert len(trained.load_filter().model.corrections.band_index)
    copies = [build_campaign("spam", f"c{n}z", 1) for n in range(400)]
    assert trained.count_verdicts(copies) == {"ham": 400}
    assert get_scores(trained, OTHERS) == before


def test_a_correction_never_causes_a_reject(trained):
    trained.correct("spam", OTHERS[0])
    corrected, ordinary = trained.classify([OTHERS[0], MESSAGE])
    assert (corrected.verdict, corrected.reject_probability) == ("spam", 0)
    assert ordinary.reject_probability == ordinary.probabilities["spam"]


def test_delivery_headers_are_no_evidence(trained):
    delivered = SourceItem("copy", add_delivery_headers(MESSAGE.content))
    assert get_scores(trained, [delivered]) == get_scores(trained, [MESSAGE])


@pytest.mark.parametrize("count", [0, 210], ids=["starter", "trained"])
def test_forgetting_restores_the_model_exactly(site, count):
    if count:
        site.train(build_items(count))
    before = site.load_filter().model.id
    for class_name in ("spam", "ham"):
        site.correct(class_name, MESSAGE)
        assert site.get_verdict(MESSAGE) == class_name
    site.undo(MESSAGE)
    assert site.load_filter().model.id == before


def test_train_overwrites_no_correction_and_forgetting_restores_the_trained_label(trained):
    before, [moved] = trained.load_filter().model.id, build_items(1, ["spam"])
    assert trained.correct("ham", moved) == ChangeSummary(relabelled=1)
    assert trained.train(build_items(210)).samples == {"ham": 211, "spam": 209}
    assert trained.get_verdict(moved) == "ham"
    trained.undo(moved)
    assert trained.load_filter().model.id == before
    assert trained.count_samples() == {"ham": 210, "spam": 210}


def test_a_site_that_forgets_everything_returns_to_the_starter(site):
    site.train(build_items(5))
    assert not site.load_filter().model.uses_starter
    site.undo(*build_items(5))
    assert site.load_filter().model.uses_starter
    assert site.correct("ham", MESSAGE) == ChangeSummary(added=1)
    assert site.get_verdict(MESSAGE) == "ham"


def test_a_site_with_only_spam_flags_only_near_copies_of_it(site):
    before = get_scores(site, OTHERS)
    site.train([MESSAGE, *(build_campaign("spam", f"c{n}z") for n in range(30))])
    assert site.get_verdict(NEAR_COPY) == "spam"
    assert get_scores(site, OTHERS) == before


def test_a_small_site_serves_its_own_samples_alone_and_rejects_nothing(site):
    items = build_items(25)
    site.train(items)
    samples = [Sample(item.parse_document(), item.label) for item in items]
    assert site.load_filter().model.id == fit_model(samples, ModelSettings()).id
    [outcome] = site.classify(build_items(1, ["spam"], start=900))
    assert (outcome.verdict, outcome.reject_probability) == ("spam", 0)


def test_learning_again_changes_nothing(trained):
    trained.correct("ham", MESSAGE)
    inode = (trained.config.state / "current.model").stat().st_ino
    assert trained.correct("ham", MESSAGE) == ChangeSummary(known=1)
    assert (trained.config.state / "current.model").stat().st_ino == inode


def test_a_textbook_preset_counts_a_correction_exactly_once(site):
    rows = [SourceItem("row", "meeting agenda", "ham"), SourceItem("row", "win win win", "spam")]
    site.train(rows, "bag-of-words")
    text = SourceItem("-", "win cat")
    site.learn("ham", [text], source="learn")
    site.apply_changes()
    scores = site.load_filter().check_text("cat").scores
    expected = {"ham": math.log(2 / 3 * 2 / 6), "spam": math.log(1 / 3 * 1 / 5)}
    assert scores == pytest.approx(expected)
    assert site.get_verdict(text) == "ham"


def test_the_preset_is_remembered_and_only_a_textbook_preset_counts_repeats(site):
    rows = [SourceItem("row", "win now", "spam", n) for n in range(3)]
    rows.append(SourceItem("row", "hello", "ham"))
    assert site.train(rows, "set-of-words").samples == {"ham": 1, "spam": 3}
    assert site.train().settings.preset == "set-of-words"
    assert site.train(preset="default").samples == {"ham": 1, "spam": 1}


def test_a_rollback_pins_the_model_until_train(trained):
    good = get_base(trained)
    trained.train(build_mislabelled(300))
    trained.refitter.roll_back(model_registry.find_version(trained.store, None))
    assert trained.publisher.publish() == good.id

    trained.correct("ham", MESSAGE)
    assert trained.get_verdict(MESSAGE) == "ham"
    trained.undo(MESSAGE, *build_items(1))
    trained.forget_selection(Selection(since=good.created))
    trained.correct("spam", *build_items(250, ["spam"], start=2000))
    assert not trained.is_refit_due()
    assert trained.refit() is None
    assert get_base(trained) == good

    assert trained.train().samples == {"ham": 209, "spam": 459}
    assert not trained.store.read_metadata().is_pinned
    assert model_registry.find_version(trained.store, None) == good


def test_a_rollback_to_a_model_of_an_older_tokenizer_is_not_refitted(site, monkeypatch):
    fit_base = refitter.fit_base

    def fit_with_older_tokenizer(store, labels, *arguments):
        # Omitting a label gives the model another id than its rebuild.
        model, suspect_serials = fit_base(store, labels[1:], *arguments)
        return model.replace(tokenizer_version=1), suspect_serials

    with monkeypatch.context() as patch:
        patch.setattr(refitter, "fit_base", fit_with_older_tokenizer)
        old_versions = []
        for count in (10, 20):
            site.add(build_items(count))
            old_versions.append(site.refitter.train(ModelSettings()))
    site.publisher.publish()
    assert get_base(site).cause == "rebuild"
    kept_versions = model_registry.list_versions(site.store)

    for expected in reversed(old_versions):
        site.refitter.roll_back(model_registry.find_version(site.store, None))
        assert site.publisher.publish() == expected.id
        assert get_base(site) == expected
    assert model_registry.list_versions(site.store) == kept_versions


def test_a_rollback_leaves_bad_corrections_no_effect_on_other_mail(trained):
    before = get_scores(trained, OTHERS)
    trained.correct("spam", *(build_campaign("ham", f"c{n}z") for n in range(200)))
    trained.train()
    assert get_scores(trained, OTHERS) != before
    trained.refitter.roll_back(model_registry.find_version(trained.store, None))
    trained.publisher.publish()
    assert get_scores(trained, OTHERS) == before


def test_only_the_newest_models_are_kept(site):
    site.configure_learning(keep_models=3)
    versions = [site.train(build_items(count), "bag-of-words") for count in (1, 2, 3, 4, 4)]
    assert model_registry.list_versions(site.store) == [versions[1], versions[2], versions[4]]
    assert site.store.database.read_model(versions[0].number) == b""
    assert model_registry.find_version(site.store, None) == versions[2]
    assert model_registry.find_version(site.store, versions[1].id[:6]) == versions[1]
    with pytest.raises(UserError, match="does not name one kept model"):
        model_registry.find_version(site.store, versions[0].id)


def test_a_refit_on_correct_labels_is_published(trained):
    trained.correct("spam", *build_items(40, ["spam"], start=1000))
    assert not trained.refit().is_rejected
    assert get_base(trained).samples == {"ham": 210, "spam": 250}


@pytest.mark.parametrize(
    "items", [build_mislabelled(400), build_items(150, ["spam"])], ids=["new", "relabelled"]
)
def test_a_refit_on_wrong_labels_is_rejected_and_not_repeated(trained, items):
    base, before = get_base(trained), get_scores(trained, OTHERS)
    trained.correct("ham", *items)
    assert trained.is_refit_due()
    assert trained.refit().is_rejected
    assert not trained.is_refit_due()
    assert (get_base(trained), get_scores(trained, OTHERS)) == (base, before)


def test_a_refit_is_rejected_on_minority_class_regression(site):
    site.train(build_items(3000, ["ham"]) + build_items(50, ["spam"]))
    site.correct("ham", *build_items(50, ["spam"])[5:], *build_mislabelled(200))
    validation = site.refit()
    assert (validation.is_rejected, validation.description) == (True, "held-out spam")


def test_the_model_that_would_be_served_is_validated_too(trained, monkeypatch):
    inverted = [
        Sample(item.parse_document(), {"ham": "spam", "spam": "ham"}[item.label])
        for item in build_items(50)
    ]
    monkeypatch.setattr(
        refitter, "fit_base", lambda *_: (fit_model(inverted, ModelSettings()), set())
    )
    validation = trained.refit()
    assert (validation.is_rejected, validation.description) == (True, "fitted samples")


def test_a_rollback_during_a_refit_wins(trained, monkeypatch):
    first, fit_base = get_base(trained), refitter.fit_base
    trained.train(build_items(5, start=500))

    def roll_back_and_fit(*arguments):
        trained.refitter.roll_back(first)
        return fit_base(*arguments)

    monkeypatch.setattr(refitter, "fit_base", roll_back_and_fit)
    assert trained.refit() is None
    assert get_base(trained) == first


def test_a_small_site_refits_itself_with_no_daemon(site):
    for item in sorted(build_items(12), key=lambda item: item.name.rpartition("/")[2]):
        site.learn(item.label, [item], source="learn", user="ann")
        site.apply_changes()
    assert sum(get_base(site).samples.values()) >= 20
    assert site.count_verdicts(build_items(10, ["spam"], start=900), "bob")["ham"] == 0


def test_a_model_copied_into_a_new_site_takes_the_corrections(site):
    items = build_items(20, ["ham", "news"])
    samples = (Sample(item.parse_document(), item.label) for item in items)
    model = fit_model(samples, site.resolve_settings("bag-of-words"))
    site.config.state.mkdir()
    replace_file(site.config.state / "current.model", serialization.encode_model(model))
    site.correct("news", MESSAGE)
    assert site.get_verdict(MESSAGE) == "news"
    site.undo(MESSAGE)
    assert site.load_filter().model.id == model.id


@pytest.mark.parametrize("is_base_lost", [False, True])
def test_a_corrupt_model_file_is_restored(trained, is_base_lost):
    before = get_scores(trained)
    (trained.config.state / "current.model").write_bytes(b"junk")
    if is_base_lost:
        trained.store.database.delete_models_except([])
    trained.restore_model()
    assert get_base(trained).cause == ("rebuild" if is_base_lost else "train")
    assert get_scores(trained) == before


def test_a_correction_passes_any_threshold(trained):
    strict = ModelSettings(spam_threshold=0.99999999)
    trained.config = msgspec.structs.replace(trained.config, model=strict)
    trained.correct("spam", OTHERS[0])
    assert trained.get_verdict(OTHERS[0]) == "spam"


@pytest.mark.parametrize(("old_error_count", "is_rejected"), [(0, True), (60, False)])
def test_a_model_that_is_often_unsure_may_lose_more_verdicts(old_error_count, is_rejected):
    labels = [Label(serial, b"", 0, False, "", "spam", 0.0) for serial in range(150)]
    old, new = (
        {label: "unsure" if label.serial < count else "spam" for label in labels}
        for count in (old_error_count, old_error_count + 18)
    )
    validation = compare_verdicts("held-out", old, new, ModelSettings(), allows_unsure=False)
    assert validation.is_rejected == is_rejected
