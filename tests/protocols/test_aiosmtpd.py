"""The private members of aiosmtpd and asyncio that spamd/protocols/smtp/server.py relies on.

After a failure here, review that module against the new version.
"""

import asyncio
import socket
from unittest.mock import Mock

import aiosmtpd
from aiosmtpd.smtp import SMTP


class RecordingServer(SMTP):
    def __init__(self):
        super().__init__(None, hostname="test", loop=asyncio.get_running_loop())
        self.calls = []
        self._timeout_handle = Mock()
        self.has_exited = asyncio.Event()

    def __dir__(self):
        return ["smtp_PEEK"]

    async def smtp_PEEK(self, arg):
        self.calls.append(bytes(self._reader._buffer))

    async def push(self, status):
        self.calls.append(status)

    def _reset_timeout(self, duration=None):
        self.calls.append("reset timeout")

    async def _handle_client(self):
        self.stream_writer, self._writer = self._writer, Mock()
        try:
            await super()._handle_client()
        finally:
            self.has_exited.set()


def test_version_is_the_reviewed_one():
    assert aiosmtpd.__version__ == "1.4.6"


async def test_private_members_behave_as_the_subclass_expects():
    client_socket, server_socket = socket.socketpair()
    with client_socket:
        client_socket.sendall(b"PEEK\r\nHELP\r\n\r\n" + b"x" * 600 + b"\r\n")
        loop = asyncio.get_running_loop()
        transport, server = await loop.connect_accepted_socket(RecordingServer, server_socket)
        async with asyncio.timeout(5):
            while len(server.calls) < 7:
                await asyncio.sleep(0.01)
            assert list(server._smtp_methods) == ["PEEK"]
            assert server._client_connected_cb.__self__ is server
            assert server.stream_writer.transport is transport
            transport.close()
            await server.has_exited.wait()  # connection_lost cancels _handle_client
    assert server.calls == [
        "reset timeout",
        "220 test Python SMTP 1.4.6",
        "reset timeout",
        b"HELP\r\n\r\n" + b"x" * 600 + b"\r\n",
        '500 Error: command "HELP" not recognized',  # commands come from dir()
        "500 Error: bad syntax",
        "500 Command line too long",
    ]
    assert [call[0] for call in server._writer.method_calls] == ["close"]
    assert [call[0] for call in server._timeout_handle.method_calls] == ["cancel"]


def test_builtin_replies_have_status_codes_and_echo_no_input(harness):
    client = harness.connect_client(harness.start_daemon())
    for command in ("HELP", "EXPN a", "AUTH PLAIN", "A\r250"):
        assert client.send_command(command) == "500 5.5.2 Command not recognized"
    assert client.send_command("") == "500 5.5.2 No command"
    assert client.send_command("NOOP " + "x" * 2048) == "500 5.5.2 Command line too long"
