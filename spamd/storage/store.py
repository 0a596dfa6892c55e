"""The store: its transactions, its metadata and its format.

One counter, the revision, orders everything. Each change increments it, and a label takes the next
value as its `serial`. So a model is fitted `through` some serial.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import sqlalchemy as sa

from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.storage import schema
from spamd.storage.database import Database
from spamd.storage.errors import StoreUnavailableError
from spamd.storage.sqlite import SQLite
lazy from spamd.storage.migrations import upgrade_schema
lazy from spamd.storage.postgresql import PostgreSQL

PAGE_SIZE = 500  # rows that are read or written at a time


@dataclass
class StoreMetadata:
    """The one row of the `site` table."""

    format: int = schema.FORMAT
    id: str = ""
    revision: int = 0
    base: int = 0  # the number of the fitted model in use, or 0
    is_pinned: bool = False  # after a rollback or import: only `train` may replace the base
    attempted_revision: int = 0  # of the last refit that published nothing
    dropped_count: int = 0  # of all messages that the size cap has removed

    def advance_revision(self) -> int:
        self.revision += 1
        return self.revision


class Store:
    """A store that has no tables yet reads as empty. The first write creates them."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._is_current = False  # the tables are known to exist, in this release's format

    def close(self) -> None:
        self.database.close()
        self._is_current = False

    def query(self, statement: sa.Executable) -> list[Any]:
        if not self._is_current:
            if not (found_format := self._read_format()):
                return []
            if found_format < schema.FORMAT:
                with self.database.transaction():
                    self._migrate()
            self._is_current = True
        return self.database.query(statement)

    def read_metadata(self) -> StoreMetadata:
        rows = self.query(schema.site.select())
        return StoreMetadata(*rows[0]) if rows else StoreMetadata()

    @contextmanager
    def write(self) -> Iterator[StoreMetadata]:
        """One transaction, with no other writer. Changes to the metadata are saved with it."""
        try:
            with self.database.transaction():
                self._migrate()
                self._is_current = True
                metadata = self.read_metadata()
                original = replace(metadata)
                yield metadata
                if metadata != original:
                    self.database.execute(schema.site.update().values(asdict(metadata)))
        except BaseException:
            self._is_current = False  # the migration may be rolled back too
            raise

    def _read_format(self) -> int | None:
        if not self.database.has_tables():
            return None
        [(found_format,)] = self.database.query(sa.select(schema.site.c.format))
        if found_format > schema.FORMAT:
            raise StoreUnavailableError(
                f"{self.database.name} has store format {found_format}, and this spamd reads up "
                f"to {schema.FORMAT}; upgrade spamd"
            )
        return int(found_format)

    def _migrate(self) -> None:
        """Create or upgrade the tables. The caller's transaction makes that atomic."""
        if (found_format := self._read_format()) == schema.FORMAT:
            return
        reply_timeout, self.database.reply_timeout = self.database.reply_timeout, None
        try:
            with self.database.use_connection() as connection:
                upgrade_schema(connection, found_format)
        finally:
            self.database.reply_timeout = reply_timeout


def open_store(config: Config) -> Store:
    """Validate the config's `store`. Nothing connects until the first query."""
    return Store(open_database(config))


def open_database(config: Config, *, is_history: bool = False) -> Database:
    if not config.store:
        return (
            SQLite(config.state, "history.db", cache_mb=4) if is_history else SQLite(config.state)
        )
    if not config.store.startswith(("postgresql://", "postgres://")):
        raise UserError("store: write postgresql://USER@HOST/DATABASE, or omit it for SQLite")
    try:
        return PostgreSQL(config.store, is_history=is_history)
    except ImportError:
        raise UserError("store: PostgreSQL needs psycopg; install spamd[postgres]") from None


def to_storable_text(text: str) -> str:
    """Escape the NULs and surrogates that file and user names can hold, but no database takes."""
    if text.isprintable():
        return text
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
