"""Split labelled messages into training and test sets."""

import datetime
import email.utils
import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from spamd.errors import UserError
from spamd.model.sample import Sample


class Case(NamedTuple):
    name: str
    group_key: Hashable  # equal for duplicates, which are never split between train and test
    sample: Sample
    learned_time: float | None = None  # the fallback timestamp for a message without a date


class Split(NamedTuple):
    train: list[Case]
    test: list[Case]


def split_k_fold(cases: Sequence[Case], fold_count: int, seed: int) -> list[Split]:
    """Return stratified folds, in which each message is tested once."""
    groups = _group_duplicates(cases)
    if len(groups) < fold_count:
        raise UserError(f"{len(groups)} distinct messages are too few for {fold_count} folds")
    random.Random(seed).shuffle(groups)
    groups.sort(key=lambda group: group[0].sample.label)
    return [_build_split(cases, groups[fold::fold_count]) for fold in range(fold_count)]


def split_randomly(
    cases: Sequence[Case], test_size: float, repeat_count: int, seed: int
) -> Iterable[Split]:
    """Yield `repeat_count` random splits. `test_size` is a count, or a fraction if below 1."""
    groups, rng = _group_duplicates(cases), random.Random(seed)
    test_count = _resolve_test_count(test_size, len(groups))
    return (_build_split(cases, rng.sample(groups, test_count)) for _ in range(repeat_count))


def split_by_date(cases: Sequence[Case], test_size: float) -> list[Split]:
    """Hold out the latest messages. Messages without a date sort first."""
    groups = _group_duplicates(cases)
    timestamps = [get_timestamp(group[0]) for group in groups]
    if 2 * timestamps.count(None) > len(timestamps):
        raise UserError("--by-date: most messages have no Date header; use --folds or --holdout")
    order = sorted(range(len(groups)), key=lambda index: timestamps[index] or 0)
    test_count = _resolve_test_count(test_size, len(groups))
    return [_build_split(cases, [groups[index] for index in order[-test_count:]])]


def split_by_test_set(train: Sequence[Case], test: Sequence[Case]) -> list[Split]:
    """Return one predefined split. A message in both sets is removed from `train`."""
    return [_build_split(train, [list(test)])]


def _group_duplicates(cases: Sequence[Case]) -> list[list[Case]]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.group_key].append(case)
    return list(groups.values())


def _build_split(cases: Sequence[Case], test_groups: list[list[Case]]) -> Split:
    test = [case for group in test_groups for case in group]
    test_keys = {case.group_key for case in test}
    train = [case for case in cases if case.group_key not in test_keys]
    if not train:
        raise UserError("the training set is empty: every message is also in the test set")
    return Split(train, test)


def _resolve_test_count(test_size: float, total_count: int) -> int:
    test_count = max(round(test_size * total_count), 1) if test_size < 1 else int(test_size)
    if test_count >= total_count:
        raise UserError(
            f"the training set is empty: {test_count} of {total_count} distinct messages "
            "would be held out"
        )
    return test_count


def get_timestamp(case: Case) -> float | None:
    """Return the time of the topmost Received header, else of Date, which spam often forges."""
    document = case.sample.document
    for text in document.get_field("received").rpartition(";")[2], document.get_field("date"):
        try:
            date = email.utils.parsedate_to_datetime(text)
            # RFC 5322 3.3: -0000, which parses as no time zone, means UTC.
            return (
                date.replace(tzinfo=date.tzinfo or datetime.UTC)
                .astimezone(datetime.UTC)
                .timestamp()
            )
        except ValueError, OverflowError, IndexError:
            continue
    return case.learned_time
