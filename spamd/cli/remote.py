"""Learning through the daemon's socket, for a user who cannot write the state directory."""

import http.client
import json
import os
import socket
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlencode

import click

from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.sources.item import SourceItem
from spamd.storage.change_summary import ChangeSummary
from spamd.storage.errors import LOCK_TIMEOUT_SECONDS

socket_option = click.option(
    "--socket",
    type=click.Path(path_type=Path),
    help="Use the daemon's HTTP socket.  [default: the config's, if the state is not writable]",
)


def find_required_socket(config: Config) -> Path | None:
    """Return the socket to use, or None if this process can write the state directory."""
    paths = (config.state / "samples.db", config.state, *config.state.absolute().parents)
    if os.access(next(filter(os.path.lexists, paths)), os.W_OK):
        return None
    for address in config.http.listen if config.http else ():
        if address.path:
            return address.path
    raise UserError(
        f"cannot write to {config.state}; use sudo, or let the daemon learn for you by adding "
        "unix:/run/spamd-filter/http.sock to http.listen in its config"
    )


def send_items(
    path: Path, action: str, items: Iterable[SourceItem], parameters: Mapping[str, str | None]
) -> ChangeSummary:
    """Send one request for each item. Those before an error stay applied."""
    summary, fields = ChangeSummary(), {key: value for key, value in parameters.items() if value}
    with closing(_UnixConnection(path)) as connection:
        for item in items:
            try:
                summary.include(connection.post_item(action, item, fields))
            except UserError as error:
                progress = f" (before that: {summary})" if summary != ChangeSummary() else ""
                raise UserError(f"{path}: {error}{progress}") from None
    return summary


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(2 * LOCK_TIMEOUT_SECONDS)
        self.sock.connect(str(self._path))

    def post_item(self, action: str, item: SourceItem, fields: dict[str, str]) -> ChangeSummary:
        if isinstance(item.content, str):
            query, content_type = "", "application/json"
            body = json.dumps({"text": item.content, **fields}).encode()
        else:
            query, content_type = urlencode(fields, errors="replace"), "message/rfc822"
            body = item.content[:]
        try:
            with suppress(BrokenPipeError):  # an error response can precede the end of the body
                self.request("POST", f"/v1/{action}?{query}", body, {"Content-Type": content_type})
            response = self.getresponse()
            result = json.load(response)
        except OSError as error:
            raise UserError(f"cannot reach the daemon: {error.strerror or error}") from None
        except http.client.HTTPException, ValueError:
            raise UserError("this is not the daemon's HTTP socket") from None
        if response.status != 200:
            raise UserError(result["error"])
        return ChangeSummary(**result)
