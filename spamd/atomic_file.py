"""Writes a file so that readers see all of it or none, even after a crash."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path


def write_atomically(
    path: Path,
    chunks: Iterable[bytes],
    temporary_path: Path,
    prepare: Callable[[int], None] | None = None,
) -> None:
    """Write `temporary_path`, which must not exist, and rename it to `path`.

    The file is created with mode 0600. `prepare` receives its descriptor before any data.
    """
    descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with os.fdopen(descriptor, "wb") as file:
            if prepare:
                prepare(descriptor)
            file.writelines(chunks)
            file.flush()
            os.fsync(descriptor)
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise
    directory_descriptor = os.open(path.parent, os.O_DIRECTORY)
    try:
        os.fsync(directory_descriptor)
    finally:
        os.close(directory_descriptor)
