"""Validate a config before the daemon uses it. Each failure is a UserError with a hint."""

import contextlib
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spamd.config.schema import PROTOCOLS, Config, MailListenerConfig
from spamd.config.values import Address, Destination, parse_ip_address
from spamd.daemon.listeners import resolve_endpoints
from spamd.delivery import tls
from spamd.errors import UserError
from spamd.protocols.access import read_token
from spamd.training.service import TrainingService


def check_config(config: Config) -> None:
    _check_routes(config)
    TrainingService(config)  # validates config.store without connecting
    if config.http and config.http.token_file:
        read_token(config.http.token_file)
    for protocol, listener in config.listeners.items():
        if isinstance(listener, MailListenerConfig) and listener.tls:
            with _translate_pem_errors(f"{protocol}.tls"):
                tls.get_server_context(listener.tls)
    if config.next_hop_ca:
        if not (config.next_hop and config.next_hop.tls):
            raise UserError("next_hop_ca is set, but next_hop does not use TLS; write smtp+tls://")
        with _translate_pem_errors("next_hop_ca"):
            tls.get_client_context(config.next_hop_ca)


@contextlib.contextmanager
def _translate_pem_errors(key: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "use PEM files with no passphrase, readable by the user that runs spamd"
        raise UserError(f"{key}: {error}; {hint}") from None


def _check_routes(config: Config) -> None:
    if not config.all_listeners:
        flags = ", ".join(f"--{protocol}" for protocol in PROTOCOLS)
        raise UserError(
            f"no listener is configured; pass one of {flags}, as in: "
            "spamd serve --smtp 127.0.0.1:2525 --next-hop maildir:inbox"
        )
    next_hop = config.next_hop
    for protocol, listener in config.listeners.items():
        is_relay = isinstance(listener, MailListenerConfig)
        if is_relay and not next_hop:
            raise UserError(
                f"the {protocol} listener needs a next hop; pass --next-hop, or set next_hop in "
                f"the config, as {Destination.SYNTAX}"
            )
        is_local_only = not listener.allow and all(map(_is_loopback_or_unix, listener.listen))
        if is_relay and next_hop and next_hop.directory and not is_local_only:
            raise UserError(
                "next_hop: a Maildir accepts any recipient, so it serves local listeners only; "
                f"bind the {protocol} listener to 127.0.0.1 or a Unix socket, with no allow list"
            )
        target = next_hop.address if next_hop else None
        if target and any(_reaches_listener(target, address) for address in listener.listen):
            raise UserError(
                f"next_hop: {next_hop} is spamd's own {protocol} listener, so mail would loop; "
                "set it to the address on which the mail server accepts filtered mail"
            )


def check_writable(key: str, directory: Path) -> None:
    """Raise UserError, naming the config key, unless a file can be created in directory."""
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise UserError(
            f"{key}: cannot write in {directory}: {error.strerror}; "
            f"make it writable by the user that runs spamd, or set {key} to another directory"
        ) from None


def _try_resolve_endpoints(address: Address) -> list[tuple[socket.AddressFamily, Any]]:
    try:
        return resolve_endpoints(address)
    except OSError, UnicodeError:
        return []  # the later connect or bind reports the error


def _is_loopback_or_unix(address: Address) -> bool:
    return bool(address.path) or all(
        parse_ip_address(endpoint[0]).is_loopback for _, endpoint in _try_resolve_endpoints(address)
    )


def _reaches_listener(target: Address, listener: Address) -> bool:
    """Return whether a connection to target would be accepted by a socket bound to listener."""
    if target.path and listener.path:
        return target.path.resolve() == listener.path.resolve()
    if target.path or listener.path or target.port != listener.port:
        return False
    for family, target_endpoint in _try_resolve_endpoints(target):
        for _, bound_endpoint in _try_resolve_endpoints(listener):
            target_ip, bound_ip = map(parse_ip_address, (target_endpoint[0], bound_endpoint[0]))
            if target_ip == bound_ip or target_ip.is_unspecified:
                return True
            if bound_ip.is_unspecified and _can_bind(family, target_endpoint[0]):
                return True
    return False


def _can_bind(family: socket.AddressFamily, host: str) -> bool:
    try:
        with socket.socket(family) as probe:
            probe.bind((host, 0))
    except OSError:
        return False
    return True
