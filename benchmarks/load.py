"""A load generator, with a client for each spamd protocol and for rspamd. No client pipelines."""

import asyncio
import itertools
import ssl
import time
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

import uvloop

from benchmarks.populated_site import USER_COUNT, format_user
from tests.support.client import encode_data
from tests.support.protocols import (
    build_milter_message,
    build_milter_options,
    build_packet,
    build_spamc_request,
)

type Exchange = Callable[[asyncio.StreamReader, asyncio.StreamWriter, Any], Awaitable[None]]


@dataclass(frozen=True)
class Protocol:
    encode: Callable[[bytes], Any]  # its result is the last argument of `send`
    send: Exchange
    start_session: Exchange | None = None
    end_session: Exchange | None = None
    reuses_connection: bool = True


def _choose_recipient(message: bytes) -> bytes:
    return format_user(zlib.crc32(message) % USER_COUNT).encode()


async def _send_command(reader, writer, line, expected_code=b"250"):
    if line:
        writer.write(line)
    while (reply := await reader.readline())[3:4] == b"-":
        pass
    assert reply.startswith(expected_code), reply


def _create_smtp_protocol(verb: bytes, reuses_connection: bool = True) -> Protocol:
    async def start_session(reader, writer, _):
        await _send_command(reader, writer, b"", b"220")
        await _send_command(reader, writer, verb + b" bench.test\r\n")

    def encode(message):
        return b"RCPT TO:<%b>\r\n" % _choose_recipient(message), encode_data(message)

    async def send(reader, writer, payload):
        rcpt_command, data = payload
        await _send_command(reader, writer, b"MAIL FROM:<from@bench.test>\r\n")
        await _send_command(reader, writer, rcpt_command)
        await _send_command(reader, writer, b"DATA\r\n", b"354")
        await _send_command(reader, writer, data)

    async def end_session(reader, writer, _):
        await _send_command(reader, writer, b"QUIT\r\n", b"221")

    return Protocol(encode, send, start_session, end_session, reuses_connection)


def create_starttls_protocol(certificate: str) -> Protocol:
    plaintext = _create_smtp_protocol(b"EHLO")

    async def start_session(reader, writer, _):
        await plaintext.start_session(reader, writer, b"")
        await _send_command(reader, writer, b"STARTTLS\r\n", b"220")
        context = ssl.create_default_context(cafile=certificate)
        await writer.start_tls(context, server_hostname="localhost")
        await _send_command(reader, writer, b"EHLO bench.test\r\n")

    return replace(plaintext, start_session=start_session)


async def _negotiate_milter(reader, writer, _):
    writer.write(build_milter_options())
    await reader.readexactly(17)


def _encode_milter_transaction(message: bytes) -> bytes:
    mail_packet = build_packet(b"M", b"<from@bench.test>\0")
    rcpt_packet = build_packet(b"R", b"<%b>\0" % _choose_recipient(message))
    return mail_packet + rcpt_packet + build_milter_message(message)


async def _send_milter_message(reader, writer, data):
    writer.write(data)
    assert b"X-Spam-Class" in await reader.readuntil(build_packet(b"c"))


async def _send_spamc_request(reader, writer, data):
    writer.write(data)
    assert b"EX_OK" in await reader.read()


def _create_http_protocol(path: str, reuses_connection: bool) -> Protocol:
    def encode(message):
        header = f"POST {path} HTTP/1.1\r\nHost: bench.test\r\nContent-Length: {len(message)}\r\n"
        return header.encode() + b"Connection: keep-alive\r\n\r\n" + message

    async def send(reader, writer, data):
        writer.write(data)
        header = await reader.readuntil(b"\r\n\r\n")
        assert b" 200 " in header, header
        await reader.readexactly(int(header.lower().partition(b"content-length:")[2].split()[0]))

    return Protocol(encode, send, reuses_connection=reuses_connection)


PROTOCOLS = {
    "smtp": _create_smtp_protocol(b"EHLO"),
    "lmtp": _create_smtp_protocol(b"LHLO"),
    "milter": Protocol(_encode_milter_transaction, _send_milter_message, _negotiate_milter),
    "spamc": Protocol(
        lambda message: build_spamc_request("CHECK", message),
        _send_spamc_request,
        reuses_connection=False,
    ),
    "http": _create_http_protocol("/v1/classify", reuses_connection=True),
}
SMTP_WITHOUT_REUSE = _create_smtp_protocol(b"EHLO", reuses_connection=False)
# rspamd closes the connection after each scan.
RSPAMD = _create_http_protocol("/checkv2", reuses_connection=False)


def send_messages(
    protocol, port, messages, connection_count=4, rate=None
) -> tuple[float, list[float]]:
    """Send every message. Return the total duration and each message's latency, in seconds.

    If `rate` (messages per second) is set, messages follow a fixed schedule. When every connection
    is busy, latency is measured from the scheduled time, which avoids coordinated omission.
    """
    encoded = {id(message): protocol.encode(message) for message in {*messages}}
    payloads = [encoded.get(id(message)) or protocol.encode(message) for message in messages]
    return uvloop.run(_send_payloads(protocol, port, payloads, connection_count, rate))


async def _send_payloads(protocol, port, payloads, connection_count, rate):
    latencies, queue = [], enumerate(payloads)

    async def run_client():
        for first_entry in queue:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            if protocol.start_session:
                await protocol.start_session(reader, writer, b"")
            for index, data in itertools.chain(
                [first_entry], queue if protocol.reuses_connection else []
            ):
                send_time = start_time + index / rate if rate else time.perf_counter()
                if (delay := send_time - time.perf_counter()) > 0:
                    await asyncio.sleep(delay)
                    send_time = time.perf_counter()
                await protocol.send(reader, writer, data)
                latencies.append(time.perf_counter() - send_time)
            if protocol.end_session:
                await protocol.end_session(reader, writer, b"")
            writer.close()

    start_time = time.perf_counter()
    async with asyncio.timeout(1800):
        await asyncio.gather(*(run_client() for _ in range(connection_count)))
    return time.perf_counter() - start_time, latencies
