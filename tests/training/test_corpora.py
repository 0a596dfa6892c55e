"""Learning on real mail. docs/accuracy.md has the figures; these are their bounds."""

import statistics

import pytest

from spamd.config.schema import Config
from spamd.storage.labels import read_samples
from spamd.storage.selection import SUSPECT, Selection
from tests.support.site import Site, misfile_items, read_items, select_class


@pytest.fixture
def site(tmp_path):
    with Site(Config(state=tmp_path)) as site:
        site.configure_learning(user_daily_limit=10_000)
        yield site


@pytest.mark.parametrize(
    ("true_class", "wrong_class", "users"),
    [("ham", "spam", ["eve"]), ("spam", "ham", ["eve"]), ("ham", "spam", ["eve", "max", "sam"])],
)
def test_wrong_labels_cost_other_users_little(site, corpus, true_class, wrong_class, users):
    split = corpus("spamassassin") / "random"
    site.train(read_items(split / "train"))
    test = read_items(split / "test")
    mislabelled = select_class(test, true_class)[::5][:100]
    test = [item for item in test if item not in mislabelled]

    def count_flagged():
        return [site.count_verdicts(select_class(test, x), "bob")["spam"] for x in ("ham", "spam")]

    flagged_count, caught_count = count_flagged()
    for user in users:
        site.correct(wrong_class, *mislabelled, user=user)
    assert count_flagged() == [flagged_count, caught_count]
    site.train()
    new_flagged_count, new_caught_count = count_flagged()
    assert new_flagged_count <= flagged_count + 2
    assert new_caught_count >= caught_count * (0.98 if len(users) == 1 else 0.9)


def test_a_site_that_has_learned_only_spam_flags_no_good_mail_in_its_language(site, corpus):
    spam = read_items(corpus("chinese") / "train", "spam/*")
    site.learn("spam", spam, source="learn")
    site.apply_changes()
    assert site.count_verdicts(spam) == {"spam": len(spam)}
    assert site.count_verdicts(read_items(corpus("chinese") / "test", "ham/*"))["spam"] <= 3


def test_personal_models_beat_pooling(site, corpus):
    directories = sorted(corpus("users").glob("user*"))

    def compute_error_rate():
        errors = []
        for directory in directories:
            test = read_items(directory / "test")
            for item, outcome in zip(test, site.classify(test, directory.name), strict=True):
                errors.append(max(outcome.scores, key=outcome.scores.get) != item.label)
        return statistics.mean(errors)

    site.train([item for directory in directories for item in read_items(directory / "train")])
    pooled_error_rate = compute_error_rate()
    site.forget_selection(Selection(is_correction=False))
    for directory in directories:
        for class_name in ("ham", "spam"):
            items = read_items(directory / "train", f"{class_name}/*")
            site.learn(class_name, items, source="learn", user=directory.name)
    site.train()
    assert compute_error_rate() <= 0.9 * pooled_error_rate


@pytest.mark.parametrize("name", ["spamassassin/random", "list-archive"])
def test_misfiled_labels_are_found_and_cost_little(site, corpus, name):
    directory = corpus(name.partition("/")[0]).parent / name
    items = read_items(directory / "train")
    noisy_items = misfile_items(items)
    misfiled = {item.name for item in set(noisy_items) - set(items)}
    site.train(noisy_items)
    test = read_items(directory / "test")
    ham, spam = (site.count_verdicts(select_class(test, x)) for x in ("ham", "spam"))
    assert spam["spam"] >= 0.93 * spam.total()
    assert ham["spam"] <= 0.005 * ham.total()
    suspects = {sample.name for sample in read_samples(site.store, SUSPECT)}
    assert len(suspects & misfiled) >= 0.9 * max(len(suspects), len(misfiled))
    site.confirm(SUSPECT)
    assert not list(read_samples(site.store, SUSPECT))


def test_a_site_that_has_learned_another_language_passes_most_english_good_mail(site, corpus):
    for class_name in ("ham", "spam"):
        items = read_items(corpus("chinese") / "train", f"{class_name}/*")
        site.learn(class_name, items, source="learn")
    site.apply_changes()
    verdicts = site.count_verdicts(read_items(corpus("spamassassin") / "random/train", "ham/*"))
    assert verdicts["spam"] <= 0.125 * verdicts.total()
