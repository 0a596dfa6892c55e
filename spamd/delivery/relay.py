"""An SMTP or LMTP server as the next hop, with a connection pool.

A connection is reused only after a complete transaction. If it turns out to be stale, the first
commands are retried on a new connection. Nothing else is ever sent twice.
"""

from collections.abc import Iterable, Mapping, Sequence

from spamd.config.schema import Config
from spamd.delivery import wire
from spamd.delivery.connection import NextHopConnection
from spamd.delivery.next_hop import Command, Extensions, NextHopError, Reply

# The same as Postfix's connection cache. An idle connection occupies a server process.
IDLE_TIMEOUT_SECONDS = 2


class Relay:
    def __init__(self, config: Config) -> None:
        assert config.next_hop
        self.has_per_recipient_replies = config.next_hop.scheme == "lmtp"
        self._timeouts = config.timeouts
        self._destination = config.next_hop
        self._ca_file = config.next_hop_ca
        self._open_connections: set[NextHopConnection] = set()
        self._idle_connections: list[NextHopConnection] = []
        self._extensions: Extensions | None = None

    async def get_extensions(self) -> Extensions:
        """Refresh the extensions if no connection is open. On failure, use the last known ones."""
        if self._extensions is not None and self._open_connections:
            return self._extensions
        try:
            connection = await self.open_connection()
        except NextHopError:
            if self._extensions is None:
                raise
            return self._extensions
        self.release_connection(connection)
        return connection.extensions

    def begin_delivery(
        self, required_extensions: Iterable[str], xforward: Mapping[str, str]
    ) -> RelayDelivery:
        return RelayDelivery(self, required_extensions, xforward)

    def close(self) -> None:
        while self._idle_connections:
            self._idle_connections.pop().close()

    async def open_connection(self) -> NextHopConnection:
        connection = NextHopConnection(self._timeouts, self._remove_connection)
        try:
            await connection.open(self._destination, self._ca_file)
        except Exception as error:
            raise NextHopError(str(error)) from None
        self._extensions = connection.extensions
        if connection.is_reusable:
            self._open_connections.add(connection)
        return connection

    def pop_idle_connection(self) -> NextHopConnection | None:
        return self._idle_connections.pop() if self._idle_connections else None

    def release_connection(self, connection: NextHopConnection) -> None:
        if connection.is_reusable:
            connection.set_idle_timeout(IDLE_TIMEOUT_SECONDS)
            self._idle_connections.append(connection)
        else:
            connection.abort()

    def _remove_connection(self, connection: NextHopConnection) -> None:
        self._open_connections.discard(connection)
        if connection in self._idle_connections:
            self._idle_connections.remove(connection)


class RelayDelivery:
    headers = ()

    def __init__(
        self, relay: Relay, required_extensions: Iterable[str], xforward: Mapping[str, str]
    ) -> None:
        self._relay = relay
        self._required_extensions = required_extensions
        self._xforward = xforward
        self._connection: NextHopConnection | None = None

    async def send_envelope(self, commands: Sequence[Command]) -> list[Reply]:
        lines = [command.line for command in commands]
        if self._connection:
            return await self._connection.send_commands(lines)
        if idle_connection := self._relay.pop_idle_connection():
            try:
                return await self._begin_transaction(idle_connection, lines)
            except NextHopError:
                self.close()
        return await self._begin_transaction(await self._relay.open_connection(), lines)

    async def _begin_transaction(
        self, connection: NextHopConnection, lines: list[bytes]
    ) -> list[Reply]:
        self._connection = connection
        for keyword in self._required_extensions:
            if keyword not in connection.extensions:
                # The server would reject the client's parameters, which bounces the mail.
                raise NextHopError(f"extension {keyword} is no longer advertised")
        if not self._xforward:
            return await connection.send_commands(lines)
        xforward_lines = wire.build_xforward_commands(self._xforward, connection.extensions)
        replies = await connection.send_commands(xforward_lines + lines)
        return replies[len(xforward_lines) :]

    async def send_message(self, chunks: Iterable[bytes], recipient_count: int) -> list[Reply]:
        connection, is_lmtp = self._connection, self._relay.has_per_recipient_replies
        assert connection
        [reply] = await connection.send_commands([b"DATA"], expected_class=3)
        if reply.code_class != 3:
            return [reply] * recipient_count
        replies = await connection.send_data(chunks, recipient_count if is_lmtp else 1)
        self._connection = None
        self._relay.release_connection(connection)
        return replies if is_lmtp else replies * recipient_count

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
