"""The message history, for the commands and the console alike. Every call blocks.

An id is the string that names one row: one message and recipient. The methods that change labels
only write to the store, as TrainingService's do: with no daemon running, follow them with
`training.apply_changes`.
"""

import functools
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from spamd.config.schema import Config
from spamd.config.user_names import ADMINISTRATOR
from spamd.errors import UserError
from spamd.message.document import Document
from spamd.pipeline.history_row import HistoryRow, build_row
from spamd.policy.aliases import read_aliases
from spamd.policy.recipients import RecipientMap, User
from spamd.sources.item import SourceItem
from spamd.storage import model_registry, users
from spamd.storage.change_summary import ChangeSummary
from spamd.storage.history import ids, links, retention, search, totals
from spamd.storage.history.database import HistoryDatabase
from spamd.storage.history.search import HistoryFilter, StoredText
from spamd.storage.history.totals import LoginTotals, VolumeInterval
from spamd.storage.labels import to_stored_user_name
from spamd.training import user_service
from spamd.training.service import TrainingService

# Lazy, since a search needs no NumPy.
lazy from spamd.filter import Explanation, Filter
lazy from spamd.model.verdict import UNSURE
lazy from spamd.policy.recipient_filter import RecipientFilter


class UnknownRowError(UserError):
    """No row has this id, or it has expired."""


class MissingTextError(UserError):
    """The message's text has expired, or was never kept."""


class HistoryPage(NamedTuple):
    rows: list[HistoryRow]  # newest first
    next_before: str | None  # the `before` of the next page; None on the last


class HistoryMessage(NamedTuple):
    row: HistoryRow  # the one that was asked for
    rows: list[HistoryRow]  # of all its recipients


class HistoryExplanation(NamedTuple):
    row: HistoryRow
    explanation: Explanation
    is_original_model: bool  # the model that scored the message; otherwise it is today's


class UndoEntry(NamedTuple):
    id: str
    user: str  # the label's author; "" for the administrator
    previous_class: str | None  # of that author's label before; None if they had none


class LearnResult(NamedTuple):
    summary: ChangeSummary
    undo_entries: list[UndoEntry]  # for `undo_learning`
    errors: dict[str, UserError]  # by id, for the rows that were skipped


class ErasureResult(NamedTuple):
    summary: ChangeSummary
    model_count: int
    row_count: int


class HistoryService:
    """Use one for each command or request: it reads the aliases once."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.training = TrainingService(config)
        self._history = HistoryDatabase(config)
        self._has_linked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._history.close()
        self.training.store.close()

    def search_rows(
        self, criteria: HistoryFilter, *, before: str | None = None, limit: int = 50
    ) -> HistoryPage:
        before_id = ids.parse_id(before) if before else ids.MAX_ID
        found = search.search_rows(self._history, criteria, before_id, limit + 1)
        rows = self._build_rows(found[:limit])
        return HistoryPage(rows, rows[-1].id if rows and len(found) > limit else None)

    def get_message(self, row_id: str) -> HistoryMessage:
        number = ids.parse_id(row_id)
        if not (found := search.read_message_rows(self._history, number)):
            raise UnknownRowError(f"the history has no row {row_id}; see `spamd history`")
        rows = self._build_rows(found)
        return HistoryMessage(rows[[each.id for each in found].index(number)], rows)

    def get_document(self, row_id: str) -> Document | None:
        """Return the message's text, or None if it is no longer kept."""
        text = search.read_text(self._history, self.get_message(row_id).row.message_key)
        return text.document if text else None

    def list_unsure(self, limit: int = 200) -> Iterator[tuple[HistoryRow, Document]]:
        """Yield a row and the text of each message among the newest `limit` unsure rows, except
        those that are corrected or have no text."""
        since = ids.get_timestamp(self._history.get_text_cutoff())
        page = self.search_rows(HistoryFilter(class_name=UNSURE, since=since), limit=limit)
        rows = {row.message_key: row for row in page.rows if not row.corrections}
        texts = ((row, search.read_text(self._history, key)) for key, row in rows.items())
        return ((row, text.document) for row, text in texts if text)

    def count_volume(self, since: float, *, interval_hours: int = 1) -> list[VolumeInterval]:
        """Count rows by verdict, in intervals that start at the hour of `since`."""
        return totals.count_volume(self._history, since, time.time(), interval_hours)

    def count_corrections(self, since: float) -> Counter[tuple[str, str]]:
        """Count the rows from `since` on whose last correction differs from their verdict, by
        the verdict and the corrected class."""
        self._link_corrections()
        found = links.read_linked_rows(self._history, ids.get_first_id(since))
        return Counter(
            (row.verdict, row.corrected_class)
            for row in self._build_rows(found)
            if row.corrected_class and row.corrected_class != row.verdict
        )

    def count_outgoing_spam(self, since: float) -> list[LoginTotals]:
        """Return the logins that sent unwanted mail since that hour, those with the most first."""
        return totals.count_by_login(self._history, since)

    def explain_row(self, row_id: str, recipient: str | None = None) -> HistoryExplanation:
        """Explain it for the row's recipient, unless `recipient` is given."""
        row = self.get_message(row_id).row
        document = self._require_text(row).document
        spam_filter = Filter.for_site(self.config.state, self.config.model)
        if spam_filter.model.id != row.model:
            for version in model_registry.list_versions(self.training.store):
                if version.id == row.model:
                    model = self.training.refitter.load_version(version)
                    spam_filter = Filter(model, self.config.model)
        recipient_filter = RecipientFilter(spam_filter, self._recipient_map)
        explanation = recipient_filter.explain(document, recipient or row.recipient)
        return HistoryExplanation(row, explanation, spam_filter.model.id == row.model)

    def learn_rows(
        self,
        row_ids: Iterable[str],
        class_name: str,
        *,
        source: str,
        for_recipient: bool = False,
        user: str | None = None,
    ) -> LearnResult:
        """Correct the rows' messages as each row's recipient, as `user`, or else for everyone.

        A row is skipped, and reported in `errors`, if it has expired, has no text or has no
        recipient, or if its user is suspended or at the daily limit.
        """
        class_name = self.training.require_known_class(class_name)
        result = LearnResult(ChangeSummary(), [], {})
        rows_by_author: defaultdict[str, list[tuple[HistoryRow, StoredText]]] = defaultdict(list)
        for row_id in row_ids:
            try:
                row = self.get_message(row_id).row
                text = self._require_text(row)
                authors = self._choose_authors(row) if for_recipient else [user or ADMINISTRATOR]
            except UserError as error:
                result.errors[row_id] = error
                continue
            for author in authors:
                rows_by_author[to_stored_user_name(author)].append((row, text))
        for author, pairs in rows_by_author.items():
            links.add_links(self._history, [(row.message_key, text.digest) for row, text in pairs])
            previous_classes = {
                row.id: self._find_class(author, text.digest) for row, text in pairs
            }
            items = [_create_item(row, text) for row, text in pairs]
            try:
                summary = self.training.learn(class_name, items, source=source, user=author)
            except UserError as error:
                result.errors.update({row.id: error for row, _ in pairs})
                continue
            result.summary.include(summary)
            result.undo_entries.extend(
                UndoEntry(row_id, author, previous_class)
                for row_id, previous_class in previous_classes.items()
                if previous_class != class_name
            )
        return result

    def undo_learning(self, entries: Iterable[UndoEntry], *, source: str) -> ChangeSummary:
        """Give each author's label the class that it had before `learn_rows`, or remove it."""
        summary = ChangeSummary()
        for row_id, author, previous_class in entries:
            row = self.get_message(row_id).row
            if previous_class:
                items = [_create_item(row, self._require_text(row))]
                summary.include(
                    self.training.learn(previous_class, items, source=source, user=author)
                )
            else:
                digests = [self._require_text(row).digest]
                summary.include(self.training.forget_corrections(digests, author))
        return summary

    def erase_user(self, name: str) -> ErasureResult:
        """Delete the user's mail from the history, and then their labels and kept models."""
        if not (name := to_stored_user_name(name)).strip():
            raise UserError("the user's name is empty")
        keys = {
            key
            for key in retention.list_address_keys(self._history)
            if all(name in names for names in self._recipient_map.find_users(key, is_expanded=True))
        }
        row_count = retention.delete_addresses(self._history, {name, *keys})
        erased = user_service.erase_user(self.training, name, must_exist=not row_count)
        return ErasureResult(*erased, row_count)

    @functools.cached_property
    def _recipient_map(self) -> RecipientMap:
        return RecipientMap(read_aliases(self.config.users.aliases), self.config.users.domains)

    def _find_users(self, row: HistoryRow) -> list[User]:
        return self._recipient_map.find_users(row.recipient, is_expanded=row.protocol == "lmtp")

    def _choose_authors(self, row: HistoryRow) -> list[str]:
        """Return a name for each user who reads the row's mail: the one that has their labels."""
        if not (found := list(filter(None, self._find_users(row)))):
            raise UserError(f"row {row.id} has no recipient; correct it for everyone")
        store = self.training.store
        return [next((x for x in names if users.read_users(store, x)), names[0]) for names in found]

    def _find_class(self, author: str, digest: bytes) -> str | None:
        return links.find_corrected_class(self.training.store, author, digest)

    def _require_text(self, row: HistoryRow) -> StoredText:
        if not (text := search.read_text(self._history, row.message_key)):
            raise MissingTextError(
                f"the text of row {row.id} is no longer kept (history.keep_text_days is "
                f"{self.config.history.keep_text_days:g}); use the message's file"
            )
        # Replace the label of a move, though the delivered copy's header may differ from ours. A
        # different message that only repeats its Message-ID must not.
        for correction in reversed(row.corrections):
            if links.has_same_body(self.training.store, correction.digest, text.document):
                return text._replace(digest=correction.digest)
        return text

    def _link_corrections(self) -> None:
        while not self._has_linked:
            self._has_linked = not links.link_corrections(self._history, self.training.store)

    def _build_rows(self, found: Sequence[Any]) -> list[HistoryRow]:
        self._link_corrections()
        keys = {each.message_key for each in found}
        keys_with_text = search.find_keys_with_text(self._history, keys)
        corrections = links.read_corrections(self._history, self.training.store, keys)
        rows = []
        for each in found:
            row = build_row(each, has_text=each.message_key in keys_with_text)
            if candidates := corrections.get(each.message_key):
                names = {ADMINISTRATOR}.union(*self._find_users(row))
                applying = [x for x in candidates if x.user in names or not row.recipient]
                row = row._replace(corrections=tuple(applying))
            rows.append(row)
        return rows


def _create_item(row: HistoryRow, text: StoredText) -> SourceItem:
    return SourceItem(f"history:{row.id}", b"", parsed=text)
