"""The default database: samples.db, with the kept models as files beside it."""

import functools
import sqlite3
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, override

import sqlalchemy as sa

from spamd.storage import state_directory
from spamd.storage.database import ENGINE_OPTIONS, Database
from spamd.storage.errors import LOCK_TIMEOUT_SECONDS

# A rollback journal is deleted at each commit, where a write-ahead log would keep forgotten text.
# Readers page through the samples, so they block no writer for long.
_PRAGMAS = """
    PRAGMA secure_delete = ON;
    PRAGMA synchronous = EXTRA;
    PRAGMA trusted_schema = OFF;
"""
_NEW_FILE_PRAGMAS = "PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL;"


class SQLite(Database):
    begin_statement = "BEGIN IMMEDIATE"

    def __init__(self, directory: Path, file_name: str = "samples.db", cache_mb: int = 32) -> None:
        self._cache_mb = cache_mb
        self._path = directory / file_name
        self._model_directory = directory / "models"
        self.name = str(self._path)

    @override
    def has_tables(self) -> bool:
        try:
            self._path.stat()  # `exists` would also return False for an inaccessible directory
        except FileNotFoundError, NotADirectoryError:
            return False
        except OSError:
            pass  # the query reports it as a store error
        return bool(self.query(sa.text("SELECT 1 FROM sqlite_master LIMIT 1")))

    @override
    def insert_tuples(self, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
        if rows:
            statement = f"INSERT INTO {table.name} VALUES ({', '.join('?' * len(table.c))})"
            with self.use_connection() as connection:
                connection.exec_driver_sql(statement, list(rows))

    @override
    def lock_refits(self, *, wait: bool) -> AbstractContextManager[bool]:
        return state_directory.lock_file(self._path.with_name("refit.lock"), wait=wait)

    @override
    def write_model(self, number: int, data: bytes) -> None:
        state_directory.create_subdirectory(self._model_directory)
        state_directory.replace_file(self._model_directory / f"{number}.model", data)

    @override
    def read_model(self, number: int) -> bytes:
        try:
            return (self._model_directory / f"{number}.model").read_bytes()
        except FileNotFoundError:
            return b""

    @override
    def delete_models_except(self, numbers: Collection[int]) -> None:
        for path in self._model_directory.glob("*.model"):
            if path.stem.isdecimal() and int(path.stem) not in numbers:
                path.unlink()

    @override
    def _connect(self) -> sa.Connection:
        state_directory.create_file(self._path)
        return _get_engine(self._path, self._cache_mb).connect()

    @override
    def _describe_error(self, error: BaseException) -> str:
        if isinstance(error, PermissionError):
            return f"{error.strerror}; use sudo, or join its group"
        return str(error.strerror if isinstance(error, OSError) else error)


@functools.lru_cache(maxsize=4)  # an engine caches its compiled statements
def _get_engine(path: Path, cache_mb: int) -> sa.Engine:
    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None)
        connection.executescript(_PRAGMAS + ("" if path.stat().st_size else _NEW_FILE_PRAGMAS))
        connection.execute(f"PRAGMA cache_size = -{cache_mb * 1000}")
        return connection

    return sa.create_engine("sqlite://", creator=connect, **ENGINE_OPTIONS)
