"""An SMTP or LMTP server that records commands and messages, with scripted failures."""

import contextlib
import socket
import socketserver
import threading
from dataclasses import dataclass, field
from functools import partial

DISCONNECT = object()
STALL = object()

ALL_EXTENSIONS = (
    *("PIPELINING", "SIZE", "8BITMIME", "SMTPUTF8", "DSN", "ENHANCEDSTATUSCODES"),
    "XFORWARD NAME ADDR PROTO HELO IDENT",
)


@dataclass
class ReceivedMessage:
    envelope: list[bytes]  # the accepted commands
    wire: bytes
    accepted_recipients: list[bytes] = field(default_factory=list)  # after the final dot

    @property
    def data(self):
        return (b"\r\n" + self.wire).replace(b"\r\n.", b"\r\n")[2:]

    @property
    def recipients(self):
        return [line[9:].partition(b">")[0] for line in self.envelope if line[:4] == b"RCPT"]


class FakeSmtpServer(socketserver.ThreadingTCPServer):
    """`script` maps a command prefix to a reply, DISCONNECT, STALL, or a function returning one.

    The greeting is the command "CONNECT". The end of the data is "." and, on LMTP, the recipient.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, *, lmtp=False, extensions=ALL_EXTENSIONS, port=0, path=None):
        if path:
            self.address_family = socket.AF_UNIX
        super().__init__(str(path) if path else ("127.0.0.1", port), _Session)
        scheme = "lmtp" if lmtp else "smtp"
        self.url = f"{scheme}:unix:{path}" if path else f"{scheme}://127.0.0.1:{self.port}"
        self.lmtp = lmtp
        self.extensions = extensions
        self.script = {}
        self.commands = []
        self.messages = []
        self.connections = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def port(self):
        return self.server_address[1]

    def drop_connections(self):
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.shutdown()
        self.server_close()
        self.drop_connections()

    def __exit__(self, *error):
        self.close()


class _Session(socketserver.StreamRequestHandler):
    def setup(self):
        self.disable_nagle_algorithm = self.server.address_family != socket.AF_UNIX
        super().setup()
        self.server.connections.append(self.connection)

    def handle(self):
        with contextlib.suppress(OSError):
            self.send_reply(b"CONNECT", "220 hop.test")
            self.run_command_loop()

    def send_reply(self, command, default_reply, on_success=lambda: None):
        script = self.server.script.items()
        reply = next(
            (reply for prefix, reply in script if command.startswith(prefix.encode())),
            default_reply,
        )
        reply = (reply() or default_reply) if callable(reply) else reply
        if reply is STALL:
            self.rfile.read()
        if reply in (STALL, DISCONNECT):
            raise ConnectionAbortedError
        if is_success := reply[0] in "23":
            on_success()
        self.wfile.write(reply.encode() + b"\r\n")
        return is_success

    def run_command_loop(self):
        envelope = []
        for line in self.rfile:
            command = line.removesuffix(b"\r\n")
            self.server.commands.append(command)
            if command[:4] in (b"EHLO", b"LHLO"):
                extension_lines = "".join(
                    f"250-{line}\r\n" for line in ("hop", *self.server.extensions)
                )
                self.send_reply(command, f"{extension_lines}250 HELP")
            elif command == b"DATA":
                if self.send_reply(command, "354 Go on"):
                    self.receive_data(envelope)
                envelope = []
            elif command == b"QUIT":
                return self.send_reply(command, "221 Bye")
            elif self.send_reply(command, "250 2.1.0 Fine by hop"):
                envelope.append(command)
        return None

    def receive_data(self, envelope):
        lines = []
        while (line := self.rfile.readline()) != b".\r\n":  # lenient: any LF ends a line
            if not line:
                raise ConnectionAbortedError
            lines.append(line)
        message = ReceivedMessage(envelope, b"".join(lines))
        self.server.messages.append(message)
        for recipient in message.recipients if self.server.lmtp else [b""]:
            recipients = [recipient] if self.server.lmtp else message.recipients
            accept = partial(message.accepted_recipients.extend, recipients)
            self.send_reply(b"." + recipient, "250 2.0.0 Queued by hop", accept)
