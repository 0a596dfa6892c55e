import pytest

from spamd.errors import UserError
from spamd.evaluation import splits
from spamd.evaluation.splits import Case
from spamd.message.document import Document
from spamd.model.sample import Sample


def build_case(group_key, header="", label="ham"):
    return Case(str(group_key), group_key, Sample(Document(header, ()), label))


CASES = [build_case(index % 30, label="spam" if index % 30 < 5 else "ham") for index in range(45)]


def get_names(cases):
    return [case.name for case in cases]


def test_folds_are_stratified_and_test_each_message_once():
    folds = splits.split_k_fold(CASES, 5, seed=1)
    assert sorted(name for _, test in folds for name in get_names(test)) == sorted(get_names(CASES))
    assert [sum(case.sample.label == "spam" for case in test) for _, test in folds] == [2] * 5
    assert folds == splits.split_k_fold(CASES, 5, seed=1) != splits.split_k_fold(CASES, 5, seed=2)


def test_duplicates_are_not_split_between_train_and_test():
    all_splits = [
        *splits.split_k_fold(CASES, 4, 0),
        *splits.split_randomly(CASES, 0.2, 5, 0),
        *splits.split_by_test_set(CASES, CASES[:3]),
    ]
    assert len(all_splits) == 10
    for train, test in all_splits:
        assert train
        assert set(get_names(train)).isdisjoint(get_names(test))


@pytest.mark.parametrize(("test_size", "expected_count"), [(0.2, 6), (0.001, 1), (10, 10)])
def test_size_is_a_fraction_or_a_count(test_size, expected_count):
    [(_, test)] = splits.split_randomly(CASES, test_size, 1, 0)
    assert len(set(get_names(test))) == expected_count


def test_date_split_prefers_received_to_date_header():
    cases = [
        build_case("late", "Date: 1 Jan 2021 00:00 +0000"),
        build_case(
            "forged", "Received: by a; 1 Jan 2019 00:00 +0000\nDate: 1 Jan 2037 00:00 +0000"
        ),
        build_case("undated", "Date: 99 Jan 99999999999999999999 00:00"),
        build_case("early", "Date: 1 Jan 2020 00:00 +0000"),
    ]
    [(_, test)] = splits.split_by_date(cases, 2)
    assert get_names(test) == ["early", "late"]


@pytest.mark.parametrize(
    ("date", "expected_timestamp"),
    [("2 Jan 1970 00:00 -0000", 86400), ("31 Dec 9999 23:59 -1200", None)],
)
def test_timestamp_is_a_valid_utc_time(date, expected_timestamp):
    assert splits.get_timestamp(build_case(0, f"Date: {date}")) == expected_timestamp


@pytest.mark.parametrize(
    ("build_splits", "expected_error"),
    [
        (lambda: splits.split_k_fold(CASES, 31, 0), "too few for 31 folds"),
        (lambda: splits.split_randomly(CASES, 30, 1, 0), "training set is empty"),
        (lambda: splits.split_by_test_set(CASES, CASES), "training set is empty"),
        (lambda: splits.split_by_date(CASES, 0.3), "no Date"),
    ],
)
def test_impossible_split_raises_user_error(build_splits, expected_error):
    with pytest.raises(UserError, match=expected_error):
        build_splits()
