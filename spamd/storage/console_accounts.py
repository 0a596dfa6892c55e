"""The console's accounts, sessions and one-time login links. Only hashes of secrets are stored."""

import functools
import hashlib
import re
import secrets
import time

import sqlalchemy as sa
lazy import argon2

from spamd.errors import UserError
from spamd.storage.schema import console_accounts as accounts
from spamd.storage.schema import console_sessions as sessions
from spamd.storage.store import Store

MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 12, 256
LOGIN_LINK_SECONDS = 15 * 60

_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9._@-]{0,63}")


def list_accounts(store: Store) -> dict[str, float]:
    """Return the time at which each account's password was set, by name."""
    query = sa.select(accounts.c.name, accounts.c.password_time).order_by(accounts.c.name)
    return dict(store.query(query))


def check_account(store: Store, name: str, *, must_exist: bool) -> None:
    """Raise UserError unless `name` is valid, and is in use exactly if `must_exist`."""
    if not _NAME_PATTERN.fullmatch(name):
        raise UserError(
            f'invalid account name {name!r}: expected 1 to 64 of a-z, 0-9, ".", "_", "@" and "-"'
        )
    if must_exist and not _read_password_hash(store, name):
        raise UserError(f"there is no account {name!r}; see `spamd console list`")
    if not must_exist and _read_password_hash(store, name):
        raise UserError(f"the account {name!r} exists; see `spamd console password`")


def save_account(store: Store, name: str, password: str, *, must_exist: bool) -> None:
    """Create the account, or change its password. That ends its sessions and login links."""
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise UserError(
            f"the password has {len(password)} characters: "
            f"expected {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH}"
        )
    password_hash = _get_hasher().hash(_encode_secret(password))
    with store.write():
        check_account(store, name, must_exist=must_exist)
        _delete_account_rows(store, name)
        store.database.execute(accounts.insert().values((name, password_hash, time.time())))


def remove_account(store: Store, name: str) -> None:
    with store.write():
        check_account(store, name, must_exist=True)
        _delete_account_rows(store, name)


def log_in(store: Store, name: str, password: str, timeout: float) -> str | None:
    """Return the token of a new session of `timeout` seconds, or None for wrong credentials."""
    password_hash = _read_password_hash(store, name) if _NAME_PATTERN.fullmatch(name) else None
    if not password_hash:
        _get_hasher().hash(_encode_secret(password))  # timing must not reveal which names exist
        return None
    try:
        _get_hasher().verify(password_hash, _encode_secret(password))
    except argon2.exceptions.VerificationError:
        return None
    with store.write():
        if _read_password_hash(store, name) != password_hash:
            return None  # the password changed during the verification
        return _insert_token(store, name, timeout, is_login_link=False)


def create_login_link(store: Store, account: str) -> str:
    """Return a token that `redeem_login_link` accepts once."""
    with store.write():
        return _insert_token(store, account, LOGIN_LINK_SECONDS, is_login_link=True)


def redeem_login_link(store: Store, token: str, timeout: float) -> str | None:
    """Return the token of a new session, or None if the link is unknown, used or expired."""
    if not find_account(store, token, is_login_link=True):
        return None  # without the write lock, which an anonymous client must not take
    with store.write():
        if not (account := find_account(store, token, is_login_link=True)):
            return None
        _delete_token(store, token)
        return _insert_token(store, account, timeout, is_login_link=False)


def find_account(store: Store, token: str, *, is_login_link: bool = False) -> str | None:
    """Return the account of an unexpired session or login link."""
    query = sa.select(sessions.c.account).where(
        sessions.c.token_hash == _hash_token(token),
        sessions.c.is_login_link == is_login_link,
        sessions.c.expiry_time > time.time(),
    )
    return next((row.account for row in store.query(query)), None)


def log_out(store: Store, token: str) -> None:
    with store.write():
        _delete_token(store, token)


@functools.cache
def _get_hasher() -> argon2.PasswordHasher:
    """glibc returns a freed block to the system at once only if it is larger than 32 MiB."""
    return argon2.PasswordHasher(time_cost=3, memory_cost=36 * 1024, parallelism=1)


def _encode_secret(secret: str) -> bytes:
    return secret.encode(errors="surrogatepass")


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(_encode_secret(token)).digest()


def _read_password_hash(store: Store, name: str) -> str | None:
    query = sa.select(accounts.c.password_hash).where(accounts.c.name == name)
    return next((row.password_hash for row in store.query(query)), None)


def _insert_token(store: Store, account: str, timeout: float, *, is_login_link: bool) -> str:
    token, now = secrets.token_urlsafe(), time.time()
    store.database.execute(sessions.delete().where(sessions.c.expiry_time <= now))
    row = (_hash_token(token), account, is_login_link, now + timeout)
    store.database.execute(sessions.insert().values(row))
    return token


def _delete_token(store: Store, token: str) -> None:
    store.database.execute(sessions.delete().where(sessions.c.token_hash == _hash_token(token)))


def _delete_account_rows(store: Store, name: str) -> None:
    store.database.execute(accounts.delete().where(accounts.c.name == name))
    store.database.execute(sessions.delete().where(sessions.c.account == name))
