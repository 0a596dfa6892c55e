"""Manage the sender lists, for the command line, the API and the console. Every call blocks.

A change is published on this host before the call returns. Other hosts' daemons poll for it.
Invalid input raises UserError, and changes nothing.
"""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple, Self

from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.policy.addresses import normalize_domain
from spamd.policy.sender_files import ImportDefaults, ListFormat, format_list, parse_list
from spamd.policy.sender_patterns import create_entry, normalize_pattern
from spamd.sources.rows import decode_chunks
from spamd.storage import correspondents, senders
from spamd.storage.correspondents import SentMessage
from spamd.storage.sender_index import Scope
from spamd.storage.sender_publisher import publish_indexes
from spamd.storage.senders import SenderEntry, SenderQuery
from spamd.storage.store import open_store, to_storable_text

MAX_IMPORT_BYTES = 32 * 1024**2

_MESSAGES_PER_TRANSACTION = 5000


class SenderPage(NamedTuple):
    entries: list[SenderEntry]
    total_count: int  # on all pages


class ImportSummary(NamedTuple):
    """The field names are JSON keys."""

    changed: int
    unchanged: int
    skipped: list[str]  # the error of each invalid line


class SenderService:
    """Build a `scope` from a user's input with `sender_patterns.create_scope`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.store = open_store(config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.store.close()

    def list_entries(
        self, query: SenderQuery, offset: int = 0, limit: int | None = None
    ) -> SenderPage:
        """Return one page of the selected entries, ordered by pattern."""
        query = query._replace(search=normalize_domain(to_storable_text(query.search.strip())))
        entries = senders.read_entries(self.store, query, offset, limit)
        return SenderPage(entries, senders.count_entries(self.store, query))

    def add_entry(
        self, action: str, pattern: str, scope: Scope, *, is_unverified: bool = False
    ) -> SenderEntry:
        """Add an entry, or replace that of the same pattern and scope. Return it as stored."""
        if is_unverified and action == "block":
            raise UserError("unverified applies only to allow: a block needs no signature")
        entry = create_entry(action, pattern, scope, is_unverified=is_unverified)
        self._save_entries([entry])
        stored = senders.read_entries(self.store, SenderQuery(scope=scope, pattern=entry.pattern))
        return stored[0] if stored else entry

    def remove_entry(self, pattern: str, scope: Scope) -> bool:
        """Return whether there was such an entry."""
        query = SenderQuery(scope=scope, pattern=normalize_pattern(pattern))
        if not senders.count_entries(self.store, query):
            return False
        with senders.write_senders(self.store) as state:
            senders.delete_entries(self.store, state, query)
        self.publish_indexes()
        return True

    def import_list(
        self, content: bytes | str, defaults: ImportDefaults, *, skip_invalid: bool = False
    ) -> ImportSummary:
        """Add the entries of a plain, CSV or SpamAssassin file: all of them, or none."""
        if len(content) > MAX_IMPORT_BYTES:
            raise UserError(f"the list is larger than the limit of {MAX_IMPORT_BYTES} bytes")
        if isinstance(content, bytes):
            content = "".join(decode_chunks(iter([content]), None))
        entries, errors = parse_list(content.removeprefix("\ufeff"), defaults)
        if errors and not skip_invalid:
            raise UserError(f"{errors[0]} (invalid lines: {len(errors):,}; nothing was imported)")
        if not (entries or errors):
            raise UserError("the list has no entries")
        changed_count = self._save_entries(entries)
        return ImportSummary(changed_count, len(entries) - changed_count, errors)

    def export_list(self, query: SenderQuery, list_format: ListFormat = "text") -> str:
        return format_list(self.list_entries(query).entries, list_format)

    def record_correspondents(self, messages: Sequence[SentMessage]) -> int:
        """Return the number of distinct pairs of a user and an address."""
        for batch in batched(messages, _MESSAGES_PER_TRANSACTION, strict=False):
            with senders.write_senders(self.store) as state:
                correspondents.save_messages(self.store, state, batch)
        self.publish_indexes()
        return len({(x.user_names[0], address) for x in messages for address in x.addresses})

    def expire_correspondents(self) -> None:
        if senders.read_state(self.store).correspondent_revision:
            with senders.write_senders(self.store) as state:
                correspondents.delete_expired(self.store, state)
            self.publish_indexes()

    def publish_indexes(self) -> None:
        publish_indexes(self.store, self.config.state)

    def _save_entries(self, entries: Sequence[SenderEntry]) -> int:
        with senders.write_senders(self.store) as state:
            changed_count = senders.save_entries(self.store, state, entries)
        self.publish_indexes()
        return changed_count
