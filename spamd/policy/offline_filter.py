"""Give a command the outcome that the daemon would give: the model's, then sender policy."""

from collections import deque
from collections.abc import Iterable, Iterator

from spamd.config.schema import Config
from spamd.filter import Explanation, Outcome
from spamd.message.buffer import Buffer
from spamd.message.document import Document
from spamd.policy.recipient_filter import CopyOutcomes, RecipientFilter
from spamd.policy.sender_filter import Recipients, SenderFilter
from spamd.sources.item import SourceItem
lazy from spamd.policy.dkim_verifier import BlockingVerifier


class OfflineFilter:
    """For one recipient, or for the site if `recipient` is empty. Every call blocks."""

    def __init__(self, config: Config, recipient: str) -> None:
        self._config = config
        self._recipient = recipient
        self._recipient_filter = RecipientFilter.for_site(config, with_aliases=bool(recipient))
        self._sender_filter = SenderFilter(config.state)
        self._sender_filter.reload()
        self._verifier: BlockingVerifier | None = None
        self.uses_starter = self._recipient_filter.filter.model.uses_starter

    def close(self) -> None:
        if self._verifier:
            self._verifier.close()

    def check_items(self, items: Iterable[SourceItem]) -> Iterator[tuple[str, Outcome]]:
        """Yield the name and outcome of each item, in order."""
        pending: deque[SourceItem] = deque()

        def parse_documents() -> Iterator[Document]:
            for item in items:
                # Without sender policy, a batch need not keep its raw messages in memory.
                pending.append(SourceItem(item.name, "") if self._sender_filter.is_empty else item)
                yield item.parse_document()

        for outcome in self._recipient_filter.check_all(parse_documents(), self._recipient):
            item = pending.popleft()
            yield item.name, self._apply_sender_policy(item.content, outcome)

    def explain_item(self, item: SourceItem) -> Explanation:
        explanation = self._recipient_filter.explain(item.parse_document(), self._recipient)
        [(_, outcome)] = self.check_items([item])
        return explanation.with_sender_policy(outcome)

    def _apply_sender_policy(self, content: Buffer | str, outcome: Outcome) -> Outcome:
        if not self._sender_filter.may_match(content, may_be_flagged=not outcome.is_ham):
            return outcome
        overrides = self._sender_filter.match_message(
            self._recipient_filter, content, Recipients([self._recipient]), CopyOutcomes(outcome)
        )
        if not overrides:
            return outcome
        self._verifier = self._verifier or BlockingVerifier(self._config.dkim)
        return self._verifier.run(overrides.resolve)[0].merged
