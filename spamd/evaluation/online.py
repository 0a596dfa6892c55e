"""The online evaluation protocol, which is the same for spamd and for its benchmark peers.

Messages are classified in date order. A mistake is ham with the verdict spam, or spam with any
other verdict. After its verdict, a message is fed back with its label as `Feedback` specifies.
"""

import datetime
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Literal, NamedTuple, Protocol, Self, get_args

import msgspec

from spamd.errors import UserError
from spamd.evaluation.splits import Case, get_timestamp
from spamd.model.settings import ModelSettings
from spamd.model.verdict import UNSURE

HAM, SPAM = "ham", "spam"

# "errors": the mistakes and the unsure ham. "seeded": those, and the first SEED_COUNT messages of
# each class. "mistakes": the mistakes alone. "all": every message.
type Feedback = Literal["errors", "seeded", "mistakes", "all"]
FEEDBACK_MODES: tuple[Feedback, ...] = get_args(Feedback.__value__)
DEFAULT_FEEDBACK: Feedback = "errors"
SEED_COUNT = 25

_PERIOD_COUNT = 5


class StreamMessage(NamedTuple):
    timestamp: float
    label: str  # HAM or SPAM
    case: Case


class OnlineFilter(Protocol):
    def classify_message(self, message: StreamMessage) -> str:
        """Return HAM, SPAM or UNSURE, without reading the message's label."""

    def learn_message(self, message: StreamMessage) -> None: ...


class OnlineResult(NamedTuple):
    message: StreamMessage
    verdict: str
    is_learned: bool


class OnlineCounts(msgspec.Struct):
    """The field names are keys of `spamd evaluate --online --json`."""

    ham: int
    spam: int
    flagged_ham: int
    missed_spam: int  # includes unsure_spam
    mistakes: int
    unsure_ham: int
    unsure_spam: int
    learned: int

    @classmethod
    def from_results(cls, results: Sequence[OnlineResult]) -> Self:
        label_counts = Counter(result.message.label for result in results)
        counts = Counter((result.message.label, result.verdict) for result in results)
        missed_count = label_counts[SPAM] - counts[SPAM, SPAM]
        return cls(
            ham=label_counts[HAM],
            spam=label_counts[SPAM],
            flagged_ham=counts[HAM, SPAM],
            missed_spam=missed_count,
            mistakes=counts[HAM, SPAM] + missed_count,
            unsure_ham=counts[HAM, UNSURE],
            unsure_spam=counts[SPAM, UNSURE],
            learned=sum(result.is_learned for result in results),
        )


class OnlinePeriod(msgspec.Struct):
    start: datetime.date  # of its first message, in UTC
    counts: OnlineCounts


class OnlineSummary(msgspec.Struct, kw_only=True):
    """The object that `spamd evaluate --online --json` prints."""

    feedback: Feedback
    tested: int
    undated: int  # left out
    scored_by_starter: int
    refits: int
    rejected_refits: int
    total: OnlineCounts
    periods: list[OnlinePeriod]


def divide_into_periods(results: Sequence[OnlineResult]) -> list[OnlinePeriod]:
    """Return the counts of up to _PERIOD_COUNT consecutive batches of equal size, but the last."""
    return [
        OnlinePeriod(
            datetime.datetime.fromtimestamp(batch[0].message.timestamp, datetime.UTC).date(),
            OnlineCounts.from_results(batch),
        )
        for batch in batched(results, math.ceil(len(results) / _PERIOD_COUNT), strict=False)
    ]


def build_stream(cases: Sequence[Case], settings: ModelSettings) -> list[StreamMessage]:
    """Return the dated cases in date order, as SPAM if their class is unwanted and else as HAM."""
    stream = [
        StreamMessage(timestamp, SPAM if settings.is_unwanted(case.sample.label) else HAM, case)
        for case in cases
        if (timestamp := get_timestamp(case)) is not None
    ]
    if 2 * len(stream) < len(cases):
        raise UserError(
            f"--online: {len(cases) - len(stream):,} of {len(cases):,} messages have no date in "
            "a Received or Date header; use --folds or --holdout"
        )
    if missing_labels := {HAM, SPAM} - {message.label for message in stream}:
        raise UserError(
            f"--online requires dated ham and spam, but found no {min(missing_labels)}; "
            f"the classes that count as spam are model.unwanted: {', '.join(settings.unwanted)}"
        )
    # Sources are read class by class, so a tie is resolved by the digest and not by that order.
    return sorted(stream, key=lambda message: (message.timestamp, repr(message.case.group_key)))


def is_mistake(label: str, verdict: str) -> bool:
    return (label == SPAM) != (verdict == SPAM)


def replay_stream(
    stream: Iterable[StreamMessage],
    online_filter: OnlineFilter,
    feedback: Feedback = DEFAULT_FEEDBACK,
) -> Iterator[OnlineResult]:
    label_counts: Counter[str] = Counter()
    for message in stream:
        verdict = online_filter.classify_message(message)
        label_counts[message.label] += 1
        is_seed = feedback == "seeded" and label_counts[message.label] <= SEED_COUNT
        is_learned = (
            is_mistake(message.label, verdict)
            if feedback == "mistakes"
            else feedback == "all" or is_seed or verdict != message.label
        )
        if is_learned:
            online_filter.learn_message(message)
        yield OnlineResult(message, verdict, is_learned)
