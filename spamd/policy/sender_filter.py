"""Override the model's verdicts by the sender lists and correspondents.

`SenderFilter` does no I/O for a message, and finds no match for most. Only for the rest does
`SenderOverrides.resolve` run, and it verifies DKIM only if that decides a copy's verdict.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from spamd.filter import DkimResult, Outcome, SenderMatch
from spamd.message.buffer import Buffer
from spamd.message.document import Document
from spamd.model.verdict import UNSURE
from spamd.policy.addresses import MailAddress
from spamd.policy.message_header import MessageHeader, find_plain_from_address
from spamd.policy.recipient_filter import CopyOutcomes, RecipientFilter
from spamd.policy.recipients import ANONYMOUS, User
from spamd.policy.sender_rules import SenderIndexes, SenderRules
from spamd.storage.sender_index import SenderIndex
lazy from spamd.policy.dkim_verifier import DkimVerifier

_NO_RULES = SenderRules()

type _RulesByRecipient = list[list[tuple[User, SenderRules]]]


class Recipients(NamedTuple):
    addresses: Sequence[str]  # "" stands for unknown recipients
    is_lmtp: bool = False  # the MTA has applied the aliases, and each may get their own copy


class SenderFilter:
    """It is empty until `reload`."""

    def __init__(self, state_directory: Path) -> None:
        self._directory = state_directory
        self._indexes = SenderIndexes(SenderIndex(), SenderIndex())

    @property
    def is_empty(self) -> bool:
        return not (self._indexes.lists.keys or self._indexes.correspondents.keys)

    def reload(self) -> None:
        """Read the indexes that have changed. This blocks, and may run in another thread."""
        self._indexes = SenderIndexes.read(self._directory, self._indexes)

    def may_match(self, content: Buffer | str, *, may_be_flagged: bool) -> bool:
        """A quick test, false for most mail, of whether `match_message` could return anything."""
        lists, correspondents = self._indexes
        if isinstance(content, str):
            return False
        if may_be_flagged and correspondents.keys:
            return True
        if not lists.keys:
            return False
        address = find_plain_from_address(content)
        return not address or bool(lists.find_candidate_patterns(*address))

    def match_message(
        self,
        recipient_filter: RecipientFilter,
        content: Buffer | str,
        recipients: Recipients,
        outcomes: CopyOutcomes,
    ) -> SenderOverrides | None:
        """After `may_match`, return None if no entry or correspondent applies."""
        assert not isinstance(content, str)
        indexes, header = self._indexes, MessageHeader(content)
        senders = header.parse_from()
        patterns = indexes.find_listed_patterns(senders)
        rules = [
            [
                (user, indexes.find_rules(header, senders, patterns, scopes))
                for user, scopes in recipient_filter.find_scopes(address, recipients.is_lmtp)
            ]
            for address in recipients.addresses
        ]
        if all(user_rules == _NO_RULES for users in rules for _, user_rules in users):
            return None
        return SenderOverrides(
            recipient_filter, content, senders.addresses[0], rules, recipients.is_lmtp, outcomes
        )


class SenderOverrides(NamedTuple):
    recipient_filter: RecipientFilter
    content: Buffer
    sender: MailAddress
    rules: _RulesByRecipient
    is_lmtp: bool
    outcomes: CopyOutcomes

    async def resolve(self, verifier: DkimVerifier) -> tuple[CopyOutcomes, DkimResult | None]:
        """Return the final outcomes, and the result of verification if there was one."""
        outcomes = self._score_for_users()
        unverified = self._apply_rules(outcomes, None)
        recipient_count = len(self.rules)
        if_verified = self._apply_rules(outcomes, "pass").list_verdicts(recipient_count)
        if if_verified == unverified.list_verdicts(recipient_count):
            return unverified, None
        result = await verifier.verify_message(self.content, self.sender.domain)
        return self._apply_rules(outcomes, result), result

    def _score_for_users(self) -> dict[User, Outcome]:
        """Merged outcomes do not hold each user's outcome, so those are computed again."""
        users = list({ANONYMOUS, *(user for users in self.rules for user, _ in users)})
        if users == [ANONYMOUS]:
            return {ANONYMOUS: self.outcomes.merged}
        request = Document.parse(self.content), users
        [outcomes] = self.recipient_filter.filter.check_each([request])
        return dict(zip(users, outcomes, strict=True))

    def _apply_rules(self, outcomes: dict[User, Outcome], dkim: DkimResult | None) -> CopyOutcomes:
        by_recipient = [
            [self._override_outcome(outcomes[user], rules, dkim) for user, rules in users]
            for users in self.rules
        ]
        return self.recipient_filter.merge_recipients(
            by_recipient, outcomes[ANONYMOUS], may_split=self.is_lmtp
        )

    def _override_outcome(
        self, outcome: Outcome, rules: SenderRules, dkim: DkimResult | None
    ) -> Outcome:
        if_verified, otherwise = rules
        fallback = outcome
        if otherwise and (otherwise.reason == "blocked" or not outcome.is_ham):
            fallback = self._apply_match(outcome, otherwise)
        if not (if_verified and dkim) or fallback.is_ham:
            return fallback
        match = if_verified._replace(dkim=dkim)
        if dkim == "fail":  # kept for `explain`
            return replace(fallback, sender_match=fallback.sender_match or match)
        return self._apply_match(outcome, match)

    def _apply_match(self, outcome: Outcome, match: SenderMatch) -> Outcome:
        """Change the verdict, but not the probabilities. An override never causes a rejection."""
        is_unwanted = match.reason == "blocked"
        unwanted_classes = self.recipient_filter.filter.policy.unwanted
        classes = [name for name in outcome.scores if (name in unwanted_classes) == is_unwanted]
        verdict = max(classes, key=outcome.scores.__getitem__, default="")
        verdict = UNSURE if match.dkim == "temperror" else verdict
        return replace(
            outcome,
            verdict=verdict or ("spam" if is_unwanted else "ham"),
            unwanted=is_unwanted,
            reason=match.reason,
            reject_probability=outcome.reject_probability * (verdict == outcome.verdict),
            sender_match=match,
        )
