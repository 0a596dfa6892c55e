"""The listening sockets, which the supervisor opens and the workers share."""

import contextlib
import errno
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spamd.config.schema import PROTOCOLS, Config, ListenerConfig
from spamd.config.values import Address
from spamd.errors import UserError

BACKLOG = 4096

_SOCKET_MODES = {"owner": 0o600, "group": 0o660, "everyone": 0o666}
_HINTS_BY_ERRNO = {
    errno.EADDRINUSE: "stop the program that listens on it, or choose another address",
    errno.EADDRNOTAVAIL: "choose an address of this host",
    errno.EACCES: "choose a port above 1023, or a directory that this user can write",
    errno.ENOENT: "create the socket's directory",
}


@dataclass(frozen=True)
class Listener:
    protocol: str
    socket: socket.socket
    owned_path: Path | None = None  # the Unix socket file, unless systemd created it

    def close(self) -> None:
        if self.owned_path:
            self.owned_path.unlink(missing_ok=True)
        self.socket.close()


def get_socket_address(sock: socket.socket) -> Address:
    name = sock.getsockname()
    if sock.family == socket.AF_UNIX:
        return Address(f"unix:{os.fsdecode(name)}")
    return Address(f"[{name[0]}]:{name[1]}")


def resolve_endpoints(address: Address) -> list[tuple[socket.AddressFamily, Any]]:
    """Return the (family, socket address) pairs that `address` resolves to, IPv4 first."""
    if address.path:
        return [(socket.AF_UNIX, str(address.path.resolve()))]
    results = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    return sorted({(family, endpoint) for family, _, _, _, endpoint in results})


def _is_bound_to(sock: socket.socket, address: Address) -> bool:
    bound_endpoints = set(resolve_endpoints(get_socket_address(sock)))
    return not bound_endpoints.isdisjoint(resolve_endpoints(address))


def assign_sockets(
    inherited_sockets: list[tuple[str, socket.socket]], config: Config
) -> tuple[list[Listener], dict[str, list[str]]]:
    """Assign each socket from systemd to a protocol, by address or else by FileDescriptorName.

    Also return the addresses of those assigned by name, by protocol. They override the config's.
    """
    listeners = []
    overrides: dict[str, list[str]] = {}
    for name, sock in inherited_sockets:
        address = get_socket_address(sock)
        matching_protocols = (
            protocol
            for protocol, settings in config.all_listeners.items()
            if any(_is_bound_to(sock, configured) for configured in settings.listen)
        )
        protocol = next(matching_protocols, None)
        if not protocol and name in (*PROTOCOLS, "console"):
            protocol = name
            overrides.setdefault(name, []).append(str(address))
        if not protocol:
            raise UserError(
                f"systemd passed a socket on {address}, which matches no listener; add the address "
                "to the config, or remove it with `systemctl edit --full spamd-filter.socket`"
            )
        listeners.append(Listener(protocol, sock))
    return listeners, overrides


@contextlib.contextmanager
def open_listeners(config: Config, inherited: list[Listener]) -> Iterator[list[Listener]]:
    """Yield the inherited listeners, and a new one for each other configured address."""
    listeners = list(inherited)
    try:
        for protocol, settings in config.all_listeners.items():
            for address in settings.listen:
                if not any(_is_bound_to(listener.socket, address) for listener in inherited):
                    listeners.append(open_listener(protocol, settings, address))
        yield listeners
    finally:
        close_listeners(listeners)


def close_listeners(listeners: list[Listener]) -> None:
    """Close each listener and empty the list, so that a second call does nothing."""
    while listeners:
        listeners.pop().close()


def open_listener(protocol: str, settings: ListenerConfig, address: Address) -> Listener:
    try:
        if address.path:
            return Listener(protocol, _open_unix_socket(address.path, settings), address.path)
        family, endpoint = resolve_endpoints(address)[0]
        return Listener(protocol, socket.create_server(endpoint, family=family, backlog=BACKLOG))
    except OSError as error:
        code = error.errno or 0
        reason = os.strerror(code) if code in _HINTS_BY_ERRNO else error.strerror or error
        hint = _HINTS_BY_ERRNO.get(code, "check the address")
        raise UserError(f"{protocol}: cannot listen on {address}: {reason}; {hint}") from error


def _open_unix_socket(path: Path, settings: ListenerConfig) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
                path.unlink()  # a stale socket file from a killed daemon
    with contextlib.ExitStack() as cleanup:
        sock = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        sock.bind(str(path))
        cleanup.callback(path.unlink)
        path.chmod(_SOCKET_MODES[settings.socket_access])
        sock.listen(BACKLOG)  # after chmod, so that no client connects under the default mode
        cleanup.pop_all()
    return sock
