"""Enforce a listener's allow list and limits.connections, and track its open connections."""

import enum
import logging
from typing import Any, Protocol

from spamd.config.schema import Config
from spamd.config.values import parse_ip_address
from spamd.metrics import CONNECTIONS, ERRORS, Metrics

# The idle timeout during shutdown. It covers the pause between two commands, so that a client
# that has just connected can still send its message.
GRACE_SECONDS = 0.25

log = logging.getLogger("spamd")


class Connection(Protocol):
    def begin_shutdown(self) -> None:
        """Finish the open message, if there is one, and close."""

    def force_close(self) -> None:
        """Close immediately."""


class RejectionReason(enum.StrEnum):
    NOT_ALLOWED = "not_allowed"
    TOO_MANY = "too_many_connections"


class ConnectionLimiter:
    def __init__(self, protocol: str, metrics: Metrics) -> None:
        self.protocol = protocol
        self.connections: set[Connection] = set()
        self.is_shutting_down = False
        self._metrics = metrics
        self._last_rejection: tuple[str, RejectionReason] | None = None
        metrics.set(CONNECTIONS, 0, protocol)
        for reason in RejectionReason:
            metrics.add(ERRORS, reason, amount=0)

    def admit_connection(
        self, connection: Connection, peer: Any, config: Config
    ) -> RejectionReason | None:
        """Register the connection, or return why not. `peer` is its transport's `peername`."""
        host = peer[0] if isinstance(peer, tuple) else "unix"
        # peername is None if a TCP client has already disconnected, and "" for a Unix client.
        if peer is None or not self._is_allowed(host, config):
            detail = f"address is not in {self.protocol}.allow"
            return self._reject(host, RejectionReason.NOT_ALLOWED, detail)
        if len(self.connections) >= config.limits.connections:
            return self._reject(host, RejectionReason.TOO_MANY, "limits.connections is reached")
        self.connections.add(connection)
        self._metrics.set(CONNECTIONS, len(self.connections), self.protocol)
        return None

    def release_connection(self, connection: Connection) -> None:
        self.connections.discard(connection)
        self._metrics.set(CONNECTIONS, len(self.connections), self.protocol)

    def begin_shutdown(self) -> None:
        self.is_shutting_down = True
        for connection in list(self.connections):
            connection.begin_shutdown()

    def _is_allowed(self, host: str, config: Config) -> bool:
        if host in ("127.0.0.1", "unix"):
            return True
        address = parse_ip_address(host)
        networks = config.listeners[self.protocol].allow
        return address.is_loopback or any(address in network.range for network in networks)

    def _reject(self, host: str, reason: RejectionReason, detail: str) -> RejectionReason:
        self._metrics.add(ERRORS, reason)
        if self._last_rejection != (host, reason):
            self._last_rejection = (host, reason)
            log.warning("rejected %s connection from %s: %s", self.protocol, host, detail)
        return reason
