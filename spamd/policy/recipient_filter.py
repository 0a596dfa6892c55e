"""Score a message for its recipients, and merge the outcomes of those who share a copy."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from msgspec.structs import replace

from spamd.config.schema import Config
from spamd.filter import Explanation, Filter, Outcome, merge_outcomes
from spamd.message.document import Document
from spamd.model.verdict import UNSURE
from spamd.policy.addresses import parse_address
from spamd.policy.aliases import read_aliases
from spamd.policy.recipients import ANONYMOUS, MAX_ADDRESS_LENGTH, RecipientMap, User
from spamd.storage.sender_index import Scope

MAX_CACHED_USERS = 10_000  # summed over the cached recipients

_ANONYMOUS_ONLY = (ANONYMOUS,)


class RecipientGroup(NamedTuple):
    """Recipients that can share a copy."""

    indices: list[int]  # in the envelope's recipients
    outcome: Outcome


class CopyOutcomes(NamedTuple):
    merged: Outcome  # for one copy that serves all recipients
    groups: Sequence[RecipientGroup] = ()  # over LMTP, if there are several

    def list_verdicts(self, recipient_count: int) -> list[str]:
        verdicts = {index: outcome.verdict for indices, outcome in self.groups for index in indices}
        return [verdicts.get(index, self.merged.verdict) for index in range(recipient_count)]


class _ResolvedRecipient(NamedTuple):
    users: tuple[User, ...]  # distinct; all who have no corrections are ANONYMOUS
    scopes: list[tuple[User, list[Scope]]]  # for each person, the narrowest first


class RecipientFilter:
    """One model with one recipient map. It is replaced when either changes."""

    def __init__(self, spam_filter: Filter, recipient_map: RecipientMap) -> None:
        self.filter = spam_filter
        self._recipient_map = recipient_map
        self._known_names = spam_filter.model.corrections.by_user
        self.has_personal_corrections = bool(self._known_names)
        self._cache: dict[tuple[str, bool], _ResolvedRecipient] = {}
        self._cached_user_count = 0

    @classmethod
    def for_site(cls, config: Config, *, with_aliases: bool) -> Self:
        aliases = read_aliases(config.users.aliases) if with_aliases else {}
        spam_filter = Filter.for_site(config.state, config.model)
        return cls(spam_filter, RecipientMap(aliases, config.users.domains))

    def find_users(self, recipient: str, *, is_expanded: bool = False) -> tuple[User, ...]:
        """Return the recipient's distinct users. All who have no corrections are ANONYMOUS."""
        if not self.has_personal_corrections:
            return _ANONYMOUS_ONLY
        return self._resolve_recipient(recipient, is_expanded).users

    def find_scopes(self, recipient: str, is_expanded: bool) -> list[tuple[User, list[Scope]]]:
        """Return the user, as in `find_users`, and the sender list scopes of each person."""
        return self._resolve_recipient(recipient, is_expanded).scopes

    def _resolve_recipient(self, recipient: str, is_expanded: bool) -> _ResolvedRecipient:
        recipient = recipient if len(recipient) <= MAX_ADDRESS_LENGTH else ""
        if resolved := self._cache.get((recipient, is_expanded)):
            return resolved
        scopes = [
            (tuple(filter(self._known_names.__contains__, names)), _list_scopes(recipient, names))
            for names in self._recipient_map.find_users(recipient, is_expanded=is_expanded)
        ]
        resolved = _ResolvedRecipient(tuple(dict.fromkeys(user for user, _ in scopes)), scopes)
        if self._cached_user_count + len(scopes) > MAX_CACHED_USERS:
            self._cache, self._cached_user_count = {}, 0
        self._cache[recipient, is_expanded] = resolved
        self._cached_user_count += len(scopes)
        return resolved

    def check_all(self, documents: Iterable[Document], recipient: str) -> Iterator[Outcome]:
        """Score documents in order, for one recipient, or site-wide if that is empty."""
        users = [ANONYMOUS, *self.find_users(recipient)]
        if not any(users):
            return self.filter.check_all(documents)
        results = self.filter.check_each((document, users) for document in documents)
        return (self.merge_outcomes(outcomes, site) for site, *outcomes in results)

    def explain(self, document: Document, recipient: str) -> Explanation:
        """For an alias of several people, explain the outcome that decides their copy's verdict."""
        users = self.find_users(recipient)
        if len(users) == 1:
            return self.filter.explain(document, users[0])
        [[site, *outcomes]] = self.filter.check_each([(document, [ANONYMOUS, *users])])
        verdict = merge_outcomes(outcomes).verdict
        verdicts = [outcome.verdict for outcome in outcomes]
        user = ANONYMOUS if verdict == site.verdict else users[verdicts.index(verdict)]
        return self.filter.explain(document, user)

    def merge_recipients(
        self, outcomes: Sequence[Sequence[Outcome]], site: Outcome, *, may_split: bool
    ) -> CopyOutcomes:
        """`outcomes` has those of each recipient's users. Only LMTP may split a message, since
        no other protocol has a reply for each recipient."""
        merge = self.merge_outcomes
        by_recipient = [merge(each, site) for each in outcomes]
        merged = merge(by_recipient, site)
        if not may_split:
            return CopyOutcomes(merged)
        indices_by_key: dict[tuple[str, str, float], list[int]] = {}
        for index, outcome in enumerate(by_recipient):
            # `reject_probability` is the shared model's or 0, and it decides the action.
            key = outcome.verdict, outcome.reason, outcome.reject_probability
            indices_by_key.setdefault(key, []).append(index)
        if len(indices_by_key) == 1:
            return CopyOutcomes(merged)
        groups = [
            RecipientGroup(indices, merge([by_recipient[index] for index in indices], site))
            for indices in indices_by_key.values()
        ]
        return CopyOutcomes(merged, groups)

    def merge_outcomes(self, outcomes: Sequence[Outcome], site: Outcome) -> Outcome:
        """Return the outcome of one copy for all `outcomes`, given the site-wide one.

        If they differ, its probability is the site-wide one, limited to the verdict's range, so it
        reveals nothing that the verdict does not. An override that decides the verdict keeps its
        reason, and the site-wide probability. It can be rejected only if each of them can.
        """
        if outcomes.count(outcomes[0]) == len(outcomes):
            return outcomes[0]
        merged, policy = merge_outcomes(outcomes), self.filter.policy
        deciding = [outcome for outcome in outcomes if outcome.verdict == merged.verdict]
        if merged.verdict == site.verdict:
            shared = replace(site, sender_match=merged.sender_match)
        elif all(outcome.is_overridden for outcome in deciding):
            merged = deciding[0]
            shared = replace(
                site,
                verdict=merged.verdict,
                unwanted=merged.unwanted,
                sender_match=merged.sender_match,
            )
        else:
            if merged.unwanted:
                minimum, maximum = policy.spam_threshold, 1.0
            elif merged.verdict == UNSURE:
                minimum, maximum = policy.ham_threshold, policy.spam_threshold
            else:
                minimum, maximum = 0.0, policy.ham_threshold
            probability = min(max(site.spam_probability, minimum), maximum)
            shared = replace(merged, spam_probability=probability, adjustment=0.0, correction=None)
        reject_probability = min(outcome.reject_probability for outcome in outcomes)
        return replace(shared, reason=merged.reason, reject_probability=reject_probability)


def _list_scopes(recipient: str, names: User) -> list[Scope]:
    domains = dict.fromkeys(parse_address(address).domain for address in (recipient, *names))
    return [*map(Scope, names), *(Scope(domain=name) for name in domains if name), Scope()]
