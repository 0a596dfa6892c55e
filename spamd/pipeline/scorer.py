"""Score messages for their recipients. An exception affects only the message that raised it."""

import contextlib
import time
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from spamd.filter import Outcome
from spamd.pipeline.context import MessageContext
from spamd.policy.recipient_filter import CopyOutcomes, RecipientFilter, RecipientGroup
from spamd.policy.recipients import ANONYMOUS, User

# The users of each recipient. It is empty if the site has no personal corrections.
type UsersByRecipient = Sequence[tuple[User, ...]]


class ScoringResult(NamedTuple):
    outcome: Outcome | None  # for one copy that serves all recipients; None if scoring failed
    seconds: float
    groups: Sequence[RecipientGroup] = ()  # over LMTP, if there are several


class Scorer:
    def __init__(
        self, recipient_filter: RecipientFilter, on_error: Callable[[Exception], None]
    ) -> None:
        self.recipient_filter = recipient_filter
        self._on_error = on_error

    def score_message(self, context: MessageContext) -> ScoringResult:
        start_time = time.perf_counter()
        try:
            return self._score_contexts([context], start_time)[0]
        except Exception as error:
            self._on_error(error)
            return ScoringResult(None, time.perf_counter() - start_time)

    def score_batch(self, contexts: list[MessageContext]) -> list[ScoringResult]:
        if len(contexts) > 1:
            with contextlib.suppress(Exception):  # scoring one at a time isolates the failure
                return self._score_contexts(contexts, time.perf_counter())
        return list(map(self.score_message, contexts))

    def _find_users(self, context: MessageContext) -> UsersByRecipient:
        if not self.recipient_filter.has_personal_corrections:
            return ()
        is_expanded = context.protocol == "lmtp"
        return [
            self.recipient_filter.find_users(recipient, is_expanded=is_expanded)
            for recipient in context.list_recipients()
        ]

    def _score_contexts(
        self, contexts: list[MessageContext], start_time: float
    ) -> list[ScoringResult]:
        users = [self._find_users(context) for context in contexts]
        requests = [
            (context.document, _list_scored_users(users[index]))
            for index, context in enumerate(contexts)
        ]
        results = list(self.recipient_filter.filter.check_each(requests))
        mean_seconds = (time.perf_counter() - start_time) / len(contexts)
        scorings = []
        for index, outcomes in enumerate(results):
            if len(outcomes) == 1:
                scorings.append(ScoringResult(outcomes[0], mean_seconds))
                continue
            by_user = dict(zip(requests[index][1], outcomes, strict=True))
            outcome, groups = self._merge_recipients(contexts[index], users[index], by_user)
            scorings.append(ScoringResult(outcome, mean_seconds, groups))
        return scorings

    def _merge_recipients(
        self, context: MessageContext, users: UsersByRecipient, outcomes: dict[User, Outcome]
    ) -> CopyOutcomes:
        by_recipient = [[outcomes[user] for user in each] for each in users]
        return self.recipient_filter.merge_recipients(
            by_recipient, outcomes[ANONYMOUS], may_split=context.protocol == "lmtp"
        )


def _list_scored_users(users: UsersByRecipient) -> Sequence[User]:
    """Return the distinct users. Merging the outcomes of several needs the site-wide one too."""
    if not users:
        return (ANONYMOUS,)
    if len(users[0]) == 1 and users.count(users[0]) == len(users):
        return users[0]
    return list(dict.fromkeys(chain([ANONYMOUS], *users)))
