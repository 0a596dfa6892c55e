"""Authorize clients to change the model.

A loopback address is not sufficient: a web page or any local user could train the filter.
"""

import asyncio
import stat
from pathlib import Path

from spamd.errors import UserError

MIN_TOKEN_LENGTH = 16


def is_restricted_socket(transport: asyncio.BaseTransport | None) -> bool:
    """Return whether the client connected to a Unix socket that is not world-writable."""
    name = transport and transport.get_extra_info("sockname")
    try:
        return isinstance(name, str) and not Path(name).stat().st_mode & stat.S_IWOTH
    except OSError, ValueError:  # deleted, or an abstract socket, which has no permissions
        return False


def read_token(path: Path) -> bytes:
    try:
        token = path.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        hint = "make it readable by the user that runs spamd"
        raise UserError(f"http.token_file: {path}: {error.strerror}; {hint}") from None
    if len(token) < MIN_TOKEN_LENGTH or len(token.split()) > 1:
        hint = (
            f"write one word of {MIN_TOKEN_LENGTH} characters or more, from `openssl rand -hex 32`"
        )
        raise UserError(f"http.token_file: {path} contains no usable token; {hint}")
    return token.encode()
