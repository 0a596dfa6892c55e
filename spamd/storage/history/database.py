"""The history's database: history.db, or tables beside the store's in PostgreSQL.

It shares neither a connection nor a lock with the samples.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from spamd.config.schema import Config
from spamd.storage.errors import StoreUnavailableError
from spamd.storage.history import ids, schema
from spamd.storage.store import open_database

_SECONDS_PER_DAY = 86400


class HistoryDatabase:
    """A history that has no tables yet reads as empty. The first write creates them."""

    def __init__(self, config: Config) -> None:
        self.settings = config.history
        self.database = open_database(config, is_history=True)
        self.is_shared = bool(config.store)
        self._has_tables = False

    def close(self) -> None:
        self.database.close()
        self._has_tables = False

    def has_tables(self) -> bool:
        if not self._has_tables and self.database.has_tables():
            [(found_format,)] = self.database.query(sa.select(schema.state.c.format))
            if found_format > schema.FORMAT:
                raise StoreUnavailableError(
                    f"{self.database.name} has history format {found_format}, and this spamd "
                    f"reads up to {schema.FORMAT}; upgrade spamd"
                )
            self._has_tables = True
        return self._has_tables

    def query(self, statement: sa.Executable) -> list[Any]:
        return self.database.query(statement) if self.has_tables() else []

    @contextmanager
    def write(self) -> Iterator[None]:
        """One transaction, with no other writer."""
        try:
            with self.database.transaction():
                if not self.has_tables():
                    with self.database.use_connection() as connection:
                        schema.metadata.create_all(connection, checkfirst=False)
                    self.database.execute(schema.state.insert().values((schema.FORMAT, 0)))
                yield
        except BaseException:
            self._has_tables = False  # their creation may be rolled back too
            raise

    def add_totals(self, table: sa.Table, values: Sequence[tuple[Any, ...]]) -> None:
        """Insert the rows. Where the primary key exists, add the other columns to that row."""
        names, keys = table.c.keys(), table.primary_key.columns.keys()
        sums = [f"{x} = {table.name}.{x} + excluded.{x}" for x in names if x not in keys]
        statement = sa.text(
            f"INSERT INTO {table.name} VALUES ({', '.join(f':{name}' for name in names)}) "
            f"ON CONFLICT ({', '.join(keys)}) "
            + (f"DO UPDATE SET {', '.join(sums)}" if sums else "DO NOTHING")
        )
        self.database.execute_many(statement, [dict(zip(names, x, strict=True)) for x in values])

    def get_row_cutoff(self) -> int:
        """Return the id below which rows have expired. Readers ignore those that remain."""
        return ids.get_first_id(time.time() - self.settings.keep_days * _SECONDS_PER_DAY)

    def get_text_cutoff(self) -> int:
        days = min(self.settings.keep_text_days, self.settings.keep_days)
        return ids.get_first_id(time.time() - days * _SECONDS_PER_DAY)
