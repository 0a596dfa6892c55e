"""Fuzz the SMTP and LMTP session together with its relay client, over socket pairs.

    python -m benchmarks.fuzz_session [SECONDS [SEED]]

A seeded generator selects the client's bytes, their chunking, and the next hop's replies. Over
LMTP, users' corrections split a message into copies. A run fails on an internal error, a hang, a
smuggled dot, an altered or duplicated message, or a success reply that the next hop never sent.
"""

import asyncio
import contextlib
import itertools
import logging
import random
import re
import socket
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import uvloop

from spamd.config.load import ConfigSource
from spamd.delivery.connection import NextHopConnection
from spamd.delivery.relay import Relay
from spamd.filter import Filter
from spamd.metrics import ERRORS, Metrics
from spamd.pipeline.processor import MessageProcessor
from spamd.pipeline.recorder import Recorder
from spamd.protocols.connection_limiter import ConnectionLimiter
from spamd.protocols.smtp.session import SmtpSession
from tests.support.client import split_verdict
from tests.support.mail import HAM, SPAM
from tests.support.personal_site import create_personal_site

USERS = [b"ann", b"bob", b"cat"]  # ann and bob have corrections
FRAGMENTS = [
    *(b"EHLO a\r\n", b"LHLO a\r\n", b"HELO a\r\n", b"RSET\r\n", b"NOOP\r\n", b"QUIT\r\n"),
    *(b"MAIL FROM:<a>\r\n", b"RCPT TO:<b>\r\n", b"DATA\r\n", b"XFORWARD IDENT=1\r\n"),
    *(b"MAIL FROM:", b"RCPT TO:", b"XFORWARD ", b" SIZE=", b"BDAT 1\r\n", b"STARTTLS\r\n"),
    *(b"MAIL FROM:<>\r\nRCPT TO:<b>\r\nRCPT TO:<c>\r\nDATA\r\n", b"X-Spam-Class: x", b"x" * 700),
    *(b"\r\n.\r\n", b"\r\n", b"\r", b"\n", b".", b" "),
]
DISCONNECT = b"disconnect"
ERROR_REPLIES = [
    b"450 a\r\n",
    b"550 a\r\n",
    b"421 a\r\n",
    b"354 a\r\n",
    b"250-a\r\n",
    b"?\r\n",
    DISCONNECT,
]

SETTINGS = {"smtp": "1", "lmtp": "2", "next_hop": "smtp://:3", "limits": {"message_size": "2000"}}
CONFIG = ConfigSource(flags=SETTINGS).load()
LOOP = uvloop.new_event_loop()


class SocketPairRelay(Relay):
    """The real relay, connected to a scripted server in this process."""

    def __init__(self, is_lmtp, has_pipelining, script):
        super().__init__(CONFIG)
        self.has_per_recipient_replies = is_lmtp
        self.ehlo_reply = b"250-a\r\n" + b"250-PIPELINING\r\n" * has_pipelining
        self.ehlo_reply += b"250 XFORWARD IDENT\r\n"
        self.script, self.server_tasks = script, []
        self.acceptances = []  # (recipient, data) for each success reply to the data

    async def open_connection(self):
        client_socket, server_socket = socket.socketpair()
        self.server_tasks.append(LOOP.create_task(self.run_server(server_socket)))
        _, connection = await LOOP.create_connection(
            lambda: NextHopConnection(CONFIG.timeouts, self._remove_connection), sock=client_socket
        )
        await connection.perform_handshake(CONFIG.next_hop, None)
        return connection

    async def run_server(self, sock):
        reader, writer = await asyncio.open_connection(sock=sock)

        def send_reply(default_reply):
            reply = next(self.script) or default_reply
            reply = b"" if reply == DISCONNECT else reply
            writer.write(reply)
            if reply[:4] in (b"", b"250-"):
                raise ConnectionError
            return reply == default_reply

        recipients = []
        with (
            contextlib.closing(writer),
            contextlib.suppress(ConnectionError, asyncio.IncompleteReadError),
        ):
            writer.write(b"220 a\r\n")
            await reader.readuntil()
            writer.write(self.ehlo_reply)
            while line := await reader.readline():
                assert re.fullmatch(rb"(MAIL|RCPT|XFORWARD|DATA|QUIT)[^\r\0]*\r\n", line), line
                if line != b"DATA\r\n":
                    if send_reply(b"250 a\r\n") and line.startswith(b"RCPT"):
                        recipients.append(find_recipient_id(line))
                elif send_reply(b"354 a\r\n"):
                    data = await reader.readuntil(b"\r\n.\r\n")
                    assert data.startswith(b"X-Spam-Class: "), data
                    assert data.splitlines().count(b".") == 1, data
                    is_lmtp = self.has_per_recipient_replies
                    for group in [[each] for each in recipients] if is_lmtp else [recipients]:
                        if send_reply(b"250 queued %b\r\n" % b",".join(group)):
                            self.acceptances += [(each, data) for each in group]
                    recipients = []


def find_recipient_id(line: bytes) -> bytes:
    match = re.search(rb"\+(\d+)@", line)
    return match[1] if match else b"other"


def build_request(rng: random.Random, is_lmtp: bool) -> tuple[bytes, dict[bytes, bytes]]:
    """Return the client's bytes. If they are not mutated, also return each recipient's message."""
    parts, messages = [FRAGMENTS[is_lmtp]], {}
    for _ in range(rng.randint(1, 3)):
        message = rng.choice([HAM, SPAM])
        parts.append(b"MAIL FROM:<a>\r\n")
        for user in rng.choices(USERS, k=rng.randint(1, 4)):
            recipient_id = b"%d" % len(messages)
            messages[recipient_id] = message
            parts.append(b"RCPT TO:<%b+%b@lab.test>\r\n" % (user, recipient_id))
        parts += [b"DATA\r\n", message[:-2], b"\r\n.\r\n"]
    mutation_count = rng.choice((0, 1, 3, 10))
    for _ in range(mutation_count):
        index = rng.randrange(len(parts))
        fragments = rng.choices([*FRAGMENTS, rng.randbytes(2)], k=rng.randrange(5))
        parts[index : index + rng.randrange(2)] = [b"".join(fragments)]
    return b"".join(parts), {} if mutation_count else messages


async def exchange_bytes(create_session, request: bytes, chunk_size: int) -> bytes:
    client_socket, server_socket = socket.socketpair()
    await LOOP.connect_accepted_socket(create_session, server_socket)
    response = b""
    with client_socket, contextlib.suppress(ConnectionError):
        client_socket.setblocking(False)
        for offset in range(0, len(request), chunk_size):
            await LOOP.sock_sendall(client_socket, request[offset : offset + chunk_size])
            await asyncio.sleep(0)
        client_socket.shutdown(socket.SHUT_WR)
        while chunk := await LOOP.sock_recv(client_socket, 65536):
            response += chunk
    return response


async def run_session(processor: MessageProcessor, rng: random.Random) -> None:
    is_lmtp, has_lmtp_next_hop, has_pipelining, is_batched = rng.choices([False, True], k=4)
    request, messages = build_request(rng, is_lmtp)
    error_rate, metrics = rng.choice((0, 0.03, 0.2)), processor.recorder.metrics
    script = (rng.random() < error_rate and rng.choice(ERROR_REPLIES) for _ in itertools.count())
    relay = SocketPairRelay(has_lmtp_next_hop, has_pipelining, script)
    limiter = ConnectionLimiter("lmtp" if is_lmtp else "smtp", metrics)
    other_connections = {object()} if is_batched else set()
    limiter.connections |= other_connections
    response = await exchange_bytes(
        lambda: SmtpSession(processor, limiter, lambda: relay), request, rng.choice((7, 90, 9999))
    )
    while limiter.connections - other_connections:
        await asyncio.sleep(0)
    relay.close()
    for task in relay.server_tasks:
        task.result() if task.done() else task.cancel()

    context = request, response
    accepted = Counter(recipient_id for recipient_id, _ in relay.acceptances)
    replies = re.findall(rb"(?m)^250 queued (\S+)", response)
    assert len(replies) <= accepted.total(), context
    assert all(count == 1 for name, count in accepted.items() if name != b"other"), context
    if is_lmtp and has_lmtp_next_hop:
        # Each success reply names its recipient, so copies must keep the order of RCPT.
        indices = [int(name) for name in replies if name != b"other"]
        assert indices == sorted(set(indices)), context
    if messages:
        for recipient_id, data in relay.acceptances:
            assert split_verdict(data)[1] == messages[recipient_id] + b".\r\n", context
        if is_lmtp and not error_rate:
            assert len(replies) == len(accepted) == len(messages), context
    totals = metrics.sum_slots()
    assert totals[ERRORS, ("internal",)] == totals[ERRORS, ("scoring",)] == [0], context


def main(seconds: int = 600, seed: int = 0) -> None:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as directory:
        spam_filter = Filter.for_site(create_personal_site(Path(directory)))
    counts = Counter()

    def count_message(fields):
        counts.update(messages=1, split="copies" in fields)

    recorder = Recorder(Metrics(), CONFIG.listeners, count_message)
    processor = MessageProcessor(spam_filter, CONFIG, recorder)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        session_seed = f"{seed} {counts['sessions']}"
        try:
            session = run_session(processor, random.Random(session_seed))
            LOOP.run_until_complete(asyncio.wait_for(session, 20))
        except Exception:
            print(f"session {counts['sessions']} of seed {seed} failed")
            raise
        counts["sessions"] += 1
    print("{sessions:,} sessions passed: {messages:,} messages, {split:,} split".format_map(counts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
