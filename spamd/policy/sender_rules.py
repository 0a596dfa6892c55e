"""Find the list entries and correspondents that apply to one message, in the published indexes."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from spamd.filter import SenderMatch
from spamd.policy.addresses import MailAddress
from spamd.policy.message_header import FromAddresses, MessageHeader
from spamd.storage.sender_index import (
    CORRESPONDENT_INDEX_NAME,
    LIST_INDEX_NAME,
    IndexValue,
    Scope,
    SenderIndex,
)

type ListedPattern = tuple[MailAddress, str]  # an address in From, and a pattern that covers it


class SenderRules(NamedTuple):
    """What applies to one user's copy."""

    if_verified: SenderMatch | None = None  # it needs a DKIM signature, and takes precedence
    otherwise: SenderMatch | None = None


class SenderIndexes(NamedTuple):
    lists: SenderIndex
    correspondents: SenderIndex

    @classmethod
    def read(cls, directory: Path, previous: SenderIndexes | None = None) -> Self:
        """Read the files that differ from those of `previous`."""
        names = LIST_INDEX_NAME, CORRESPONDENT_INDEX_NAME
        pairs = zip(names, previous or (SenderIndex(), SenderIndex()), strict=True)
        return cls(*(index.reload(directory / name) for name, index in pairs))

    def find_listed_patterns(self, senders: FromAddresses) -> list[ListedPattern]:
        """Return the patterns that may have an entry in some scope, the most specific first."""
        return [
            (address, pattern)
            for address in senders.addresses
            for pattern in self.lists.find_candidate_patterns(*address)
        ]

    def find_rules(
        self,
        header: MessageHeader,
        senders: FromAddresses,
        patterns: list[ListedPattern],
        scopes: list[Scope],
    ) -> SenderRules:
        """`scopes` are one user's, the narrowest first. Entries precede correspondents."""
        if_verified = None
        for match, needs_signature in self._generate_matches(header, senders, patterns, scopes):
            if not needs_signature:
                return SenderRules(if_verified, match)
            if_verified = if_verified or match
        return SenderRules(if_verified)

    def _generate_matches(
        self,
        header: MessageHeader,
        senders: FromAddresses,
        patterns: list[ListedPattern],
        scopes: list[Scope],
    ) -> Iterator[tuple[SenderMatch, bool]]:
        user_scopes = [scope for scope in scopes if scope.user]  # several names of one user
        for group in [user_scopes, *([scope] for scope in scopes if not scope.user)]:
            for address, pattern in patterns:
                for scope in group:
                    value = self.lists.find_value(pattern, *scope)
                    if value == IndexValue.BLOCK:
                        yield SenderMatch("blocked", str(address), pattern, str(scope)), False
                    elif value and senders.is_single:
                        match = SenderMatch("allowed", str(address), pattern, str(scope))
                        yield match, value == IndexValue.ALLOW
        if not (senders.is_single and self.correspondents.keys):
            return
        sender, find_value = str(senders.addresses[0]), self.correspondents.find_value
        for scope in user_scopes:
            if find_value(scope.user, sender) is not None:
                is_reply = any(
                    find_value(scope.user, sender, message_id) is not None
                    for message_id in header.find_cited_ids()
                )
                yield SenderMatch("correspondent", sender, sender, str(scope)), not is_reply
