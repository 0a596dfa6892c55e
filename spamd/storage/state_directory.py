"""The state directory: its private files, its locks, and the stamp of the published model.

Whatever is created here belongs to the directory's owner and group, whoever creates it, so that
the daemon can use the files that `sudo spamd train` wrote.
"""

import fcntl
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from spamd.atomic_file import write_atomically
from spamd.config.schema import CURRENT_MODEL

_FILE_MODE, _DIRECTORY_MODE = 0o660, 0o770
_STAMP_NAME = "current.stamp"


class Stamp(NamedTuple):
    """The store revision from which the served model was last published, and the model's id."""

    revision: int = 0
    model_id: str = ""


def read_stamp(directory: Path, key: str) -> Stamp:
    """Return an empty stamp if it is for another `key`, or the model file is missing."""
    with suppress(FileNotFoundError, ValueError):
        stamped_key, revision, model_id = (directory / _STAMP_NAME).read_text().split()
        if stamped_key == key and (directory / CURRENT_MODEL).exists():
            return Stamp(int(revision), model_id)
    return Stamp()


def write_stamp(directory: Path, key: str, stamp: Stamp) -> None:
    replace_file(directory / _STAMP_NAME, f"{key} {stamp.revision} {stamp.model_id}\n".encode())


def create_state_directory(directory: Path) -> None:
    with suppress(FileExistsError):
        directory.parent.mkdir(parents=True, exist_ok=True)
        directory.mkdir(0o700)
        directory.chmod(_DIRECTORY_MODE)


def create_subdirectory(directory: Path) -> None:
    with suppress(FileExistsError):
        directory.mkdir(0o700)
        with _open_descriptor(directory, os.O_DIRECTORY | os.O_NOFOLLOW) as descriptor:
            _inherit_ownership(directory.parent, _DIRECTORY_MODE, descriptor)


def create_file(path: Path) -> None:
    create_state_directory(path.parent)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with suppress(FileExistsError), _open_descriptor(path, flags) as descriptor:
        _inherit_ownership(path.parent, _FILE_MODE, descriptor)


def replace_file(path: Path, data: bytes) -> None:
    """Replace the file atomically. The caller excludes other writers."""
    temporary_path = path.with_name(f".{path.name}.new")
    temporary_path.unlink(missing_ok=True)
    prepare = functools.partial(_inherit_ownership, path.parent, _FILE_MODE)
    try:
        write_atomically(path, [data], temporary_path, prepare)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def lock_file(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Yield whether the exclusive lock was acquired. No child process inherits it."""
    create_file(path)
    with _open_descriptor(path, os.O_RDWR | os.O_NOFOLLOW) as descriptor:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_acquired = True
        except BlockingIOError, PermissionError:
            is_acquired = False
        yield is_acquired


def is_locked(path: Path) -> bool:
    """Return whether another process holds the lock."""
    try:
        with _open_descriptor(path, os.O_RDONLY | os.O_NOFOLLOW) as descriptor:
            fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


@contextmanager
def _open_descriptor(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _inherit_ownership(directory: Path, mode: int, descriptor: int) -> None:
    parent, created = directory.stat(), os.fstat(descriptor)
    if created.st_uid == 0:
        os.fchown(descriptor, parent.st_uid, parent.st_gid)
    elif created.st_gid != parent.st_gid and parent.st_gid in os.getgroups():
        os.fchown(descriptor, -1, parent.st_gid)
    os.fchmod(descriptor, mode)
