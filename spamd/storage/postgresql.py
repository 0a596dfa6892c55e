"""The database that several hosts share."""

import functools
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast, override

import psycopg
import sqlalchemy as sa
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.exc import DBAPIError

from spamd.errors import UserError
from spamd.storage.database import ENGINE_OPTIONS, Database
from spamd.storage.errors import LOCK_TIMEOUT_SECONDS
from spamd.storage.schema import model_files

_WRITE_LOCK, _REFIT_LOCK = int.from_bytes(b"spamd:w"), int.from_bytes(b"spamd:r")
_HISTORY_LOCK = int.from_bytes(b"spamd:h")
_LOCK_POLL_SECONDS = 0.2
_ONE_AT_SIGN = re.compile(r"\w+://(?:[^@/]*@)?+[^@?]*(?:\?.*)?")
_PORTS = re.compile(r"[\d,]*")

# Keepalives in both directions: we must notice a vanished server, and it must release our locks.
_DEFAULT_PARAMETERS = {
    "application_name": "spamd",
    "client_encoding": "utf8",
    "connect_timeout": 3,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 20_000,
}
_SESSION_SETTINGS = f"""
    SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s';
    SET idle_in_transaction_session_timeout = '{LOCK_TIMEOUT_SECONDS}s';
    SET tcp_keepalives_idle = 10;
    SET tcp_keepalives_interval = 5;
    SET tcp_keepalives_count = 3;
    SET client_min_messages = error
"""


class PostgreSQL(Database):
    def __init__(self, url: str, *, is_history: bool = False) -> None:
        lock = _HISTORY_LOCK if is_history else _WRITE_LOCK
        self.begin_statement = (
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({lock})"
        )
        self._first_table = "history_state" if is_history else "site"
        self._url = url
        self.name = f"PostgreSQL database {_parse_url(url).get('dbname', '')}".strip()

    @override
    def has_tables(self) -> bool:
        # to_regclass would answer from a cache, and miss tables made while we waited for the lock.
        query = "SELECT 1 FROM pg_class WHERE relname = :name AND pg_table_is_visible(oid)"
        return bool(self.query(sa.text(query).bindparams(name=self._first_table)))

    @override
    def insert_tuples(self, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
        with self.use_connection() as connection:
            cursor = cast(_Connection, connection.connection.driver_connection).cursor()
            try:
                with cursor, cursor.copy(f"COPY {table.name} FROM STDIN BINARY") as copy:
                    copy.set_types([x.type.compile(connection.dialect).lower() for x in table.c])
                    for row in rows:
                        copy.write_row(row)
            except psycopg.Error as error:
                raise DBAPIError(None, None, error) from None

    @override
    @contextmanager
    def lock_refits(self, *, wait: bool) -> Iterator[bool]:
        attempt = sa.select(sa.func.pg_try_advisory_lock(_REFIT_LOCK))
        while not (is_acquired := self.query(attempt)[0][0]) and wait:
            time.sleep(_LOCK_POLL_SECONDS)
        try:
            yield is_acquired
        finally:
            if is_acquired:
                self.close()  # the lock belongs to the session

    @override
    def write_model(self, number: int, data: bytes) -> None:
        self.execute(model_files.insert().values(number=number, data=data))

    @override
    def read_model(self, number: int) -> bytes:
        rows = self.query(sa.select(model_files.c.data).where(model_files.c.number == number))
        return rows[0].data if rows else b""

    @override
    def delete_models_except(self, numbers: Collection[int]) -> None:
        self.execute(model_files.delete().where(model_files.c.number.not_in(numbers)))

    @override
    @contextmanager
    def use_connection(self) -> Iterator[sa.Connection]:
        with super().use_connection() as connection:
            driver_connection = cast(_Connection, connection.connection.driver_connection)
            driver_connection.reply_timeout = self.reply_timeout
            yield connection

    @override
    def _connect(self) -> sa.Connection:
        return _get_engine(self._url).connect()

    @override
    def _describe_error(self, error: BaseException) -> str:
        reason = str(error).partition("\n")[0]  # the following lines may quote a sample
        if "certificate" in reason:
            reason += "; set sslrootcert in the URL to the PEM file of the server's CA"
        return reason or "no reply within the timeout"


class _Connection(psycopg.Connection[Any]):
    """Limits the wait for each reply: a frozen server's kernel still answers TCP keepalives."""

    reply_timeout: float | None = 10  # while the session is set up

    @override
    def wait[T](self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        return super().wait(gen, interval, timeout or self.reply_timeout)


def _parse_url(url: str) -> dict[str, Any]:
    """libpq reads part of a password with a bare @ or / as the host, port or database name."""
    with suppress(psycopg.Error):  # whose text may quote the password
        parameters = conninfo_to_dict(url)
        if _ONE_AT_SIGN.fullmatch(url) and _PORTS.fullmatch(str(parameters.get("port", ""))):
            return parameters
    raise UserError(
        "store: the URL is malformed; write postgresql://USER@HOST/DATABASE, "
        "with %40 for @, %2F for / and %25 for % in a name or password"
    )


@functools.lru_cache(maxsize=4)  # an engine caches its compiled statements
def _get_engine(url: str) -> sa.Engine:
    def connect() -> _Connection:
        parameters: dict[str, Any] = _DEFAULT_PARAMETERS | _parse_url(url)
        connection = _Connection.connect(autocommit=True, **parameters)
        connection.execute(_SESSION_SETTINGS)
        return connection

    return sa.create_engine(
        "postgresql+psycopg://", creator=connect, use_native_hstore=False, **ENGINE_OPTIONS
    )
