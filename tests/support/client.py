"""An SMTP or LMTP client that sends exactly the bytes that it is given."""

import re
import socket

_VERDICT_HEADERS = re.compile(
    rb"X-Spam-Class: (\S+)\r?\n(?:X-Spam-(?:Probability|Model|Reason): .*\n){0,3}"
)


def to_crlf(message):
    """Return the message with every line, including the last, terminated by CRLF."""
    message = re.sub(rb"\r?\n", b"\r\n", message)
    return message if message.endswith(b"\r\n") or not message else message + b"\r\n"


def encode_data(message):
    return (b"\r\n" + message).replace(b"\r\n.", b"\r\n..")[2:] + b".\r\n"


def split_verdict(message):
    """Return the class in the leading X-Spam-Class, and the message without spamd's headers."""
    match = _VERDICT_HEADERS.match(message)
    assert match, message[:200]
    return match[1].decode(), message[match.end() :]


def connect(address, source=None):
    """`address` is a port on loopback, or the path of a Unix socket."""
    if isinstance(address, int):
        sock = socket.create_connection(("127.0.0.1", address), 60, source and (source, 0))
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(60)
    sock.connect(str(address))
    return sock


class SmtpClient:
    def __init__(self, address, *, lmtp=False, hello=True):
        self.socket = connect(address)
        self._reader = self.socket.makefile("rb")
        self._lmtp = lmtp
        self.greeting = self.read_reply()
        if hello:
            self.hello_reply = self.send_command("LHLO client.test" if lmtp else "EHLO client.test")

    def write(self, data):
        self.socket.sendall(data)

    def read_reply(self):
        """Return the next reply, or "" if the server has closed."""
        lines = [self._reader.readline()]
        while lines[-1][3:4] == b"-":
            lines.append(self._reader.readline())
        return b"".join(lines).decode().rstrip()

    def send_command(self, command):
        self.write(command.encode() + b"\r\n")
        return self.read_reply()

    def play_transcript(self, transcript):
        """Send consecutive `C:` lines in one write. Each `S:` line is a reply's expected prefix."""
        pending = ""
        for line in transcript.strip().splitlines():
            side, _, text = line.strip().partition(":")
            if side == "C":
                pending += text[1:] + "\r\n"
                continue
            if pending:
                self.write(pending.encode())
            pending, reply = "", self.read_reply()
            assert reply == "" if text == " (closed)" else reply.startswith(text[1:]), (line, reply)
        if pending:
            self.write(pending.encode())

    def start_data(self, recipients=("to@lab.test",), sender="from@lab.test"):
        for command in (
            f"MAIL FROM:<{sender}>",
            *(f"RCPT TO:<{recipient}>" for recipient in recipients),
            "DATA",
        ):
            assert (reply := self.send_command(command))[:3] in ("250", "354"), (command, reply)

    def send(self, message, recipients=("to@lab.test",), sender="from@lab.test"):
        """Send one message, and return the reply codes for the end of DATA."""
        self.start_data(recipients, sender)
        self.write(encode_data(message))
        return [int(self.read_reply()[:3]) for _ in (recipients if self._lmtp else [None])]

    def start_tls(self, context):
        self.socket = context.wrap_socket(self.socket, server_hostname="localhost")
        self._reader = self.socket.makefile("rb")

    def close(self):
        self._reader.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
