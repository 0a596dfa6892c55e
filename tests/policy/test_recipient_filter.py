"""The outcome of a shared copy, and the cache of recipients."""

from types import SimpleNamespace

import pytest

from spamd.filter import Outcome
from spamd.policy import recipient_filter
from spamd.policy.recipient_filter import RecipientFilter
from spamd.policy.recipients import RecipientMap


def create_filter(names, recipient_map=None):
    model = SimpleNamespace(corrections=SimpleNamespace(by_user=dict.fromkeys(names)))
    policy = SimpleNamespace(ham_threshold=0.2, spam_threshold=0.9)
    return RecipientFilter(SimpleNamespace(model=model, policy=policy), recipient_map)


def create_outcome(verdict, probability, reason="model", reject_probability=0.0):
    unwanted = verdict == "spam"
    return Outcome(
        verdict, {}, {}, "id", False, unwanted, probability, 0.9, reason, reject_probability
    )


SITE = create_outcome("spam", 0.97, reject_probability=0.97)


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ([("ham", 0.01, "correction")], ("ham", 0.01, "correction")),
        (
            [("spam", 0.92, "model", 0.97), ("spam", 0.99, "model", 0.97)],
            ("spam", 0.97, "model", 0.97),
        ),
        ([("ham", 0.01, "correction"), ("spam", 0.97, "model", 0.97)], ("ham", 0.2)),
        ([("ham", 0.01, "correction"), ("ham", 0.02, "correction")], ("ham", 0.2, "correction")),
        ([("unsure", 0.6), ("spam", 0.97, "model", 0.97)], ("unsure", 0.9)),
    ],
)
def test_shared_copy_reveals_only_the_verdict(outcomes, expected):
    merged = create_filter([]).merge_outcomes([create_outcome(*each) for each in outcomes], SITE)
    assert merged == create_outcome(*expected)


def test_site_without_personal_corrections_maps_no_recipient():
    assert create_filter([], recipient_map=None).find_users("ann@x") == ((),)


def test_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(recipient_filter, "MAX_CACHED_USERS", 10)
    mail_filter = create_filter(["ann"], RecipientMap({}, ["x"]))
    for index in range(25):
        assert mail_filter.find_users(f"ann+{index}@x") == (("ann",),)
        assert len(mail_filter._cache) <= 10
