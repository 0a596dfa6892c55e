"""What the store needs of a database beyond SQLAlchemy Core: locks, and model data."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from spamd.storage.errors import LOCK_TIMEOUT_SECONDS, StoreUnavailableError

# The drivers run in autocommit mode, so reads hold no lock, and `transaction` sends its own BEGIN.
# No pool: a connection must not outlive `close`, or cross a fork.
ENGINE_OPTIONS: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "poolclass": sa.NullPool}


class Database(ABC):
    """Connects on first use, and again after a failure. Failures raise StoreUnavailableError."""

    name: str  # for error messages, so without a password
    begin_statement: str  # starts a transaction that excludes other writers
    reply_timeout: float | None = LOCK_TIMEOUT_SECONDS + 30  # for a database server, in seconds

    _connection: sa.Connection | None = None

    @abstractmethod
    def has_tables(self) -> bool:
        """Return whether the store exists, without creating anything."""

    @abstractmethod
    def lock_refits(self, *, wait: bool) -> AbstractContextManager[bool]:
        """Yield whether the lock was acquired. It is released if the process dies."""

    @abstractmethod
    def write_model(self, number: int, data: bytes) -> None: ...

    @abstractmethod
    def read_model(self, number: int) -> bytes:
        """Return b"" if there is no such model."""

    @abstractmethod
    def delete_models_except(self, numbers: Collection[int]) -> None: ...

    @abstractmethod
    def _connect(self) -> sa.Connection: ...

    @abstractmethod
    def _describe_error(self, error: BaseException) -> str: ...

    def query(self, statement: sa.Executable) -> list[Any]:
        with self.use_connection() as connection:
            return list(connection.execute(statement).all())

    def execute(self, statement: sa.Executable) -> None:
        with self.use_connection() as connection:
            connection.execute(statement)

    def execute_many(self, statement: sa.Executable, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            with self.use_connection() as connection:
                connection.execute(statement, rows)

    @abstractmethod
    def insert_tuples(self, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
        """Insert rows of values in column order, without SQLAlchemy's cost for each row."""

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute(sa.text(self.begin_statement))
        try:
            yield
            self.execute(sa.text("COMMIT"))
        except StoreUnavailableError:
            raise  # the connection is closed, which rolls back
        except BaseException:
            with suppress(StoreUnavailableError):
                self.execute(sa.text("ROLLBACK"))
            raise

    @contextmanager
    def use_connection(self) -> Iterator[sa.Connection]:
        try:
            self._connection = self._connection or self._connect()
            yield self._connection
        except (DBAPIError, OSError) as error:
            self.close()
            # SQLAlchemy's own text quotes the statement's parameters, which hold mail.
            cause = getattr(error, "orig", None) or error
            raise StoreUnavailableError(f"{self.name}: {self._describe_error(cause)}") from None

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.invalidate()  # closes it without waiting for the server
            connection.close()
