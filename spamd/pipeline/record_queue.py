"""The bounded queue from the workers to the writer process. A worker never waits on it.

All workers share one SOCK_SEQPACKET socket pair, which outlives any worker or writer. A batch of
records is sent as one or more packets. Each packet names its sender and its position in the batch,
so a process that dies in the middle of a batch loses only that batch.
"""

import asyncio
import os
import socket
import struct
from collections import deque
from collections.abc import Iterator

import msgspec

from spamd.metrics import RECORDS_DROPPED, Metrics

MAX_QUEUED_BYTES = 32 * 1024**2  # in each worker

_PACKET_BYTES = 192 * 1024  # Linux grants a send buffer of 416 KB by default
_BATCH_BYTES = 128 * 1024
_BATCH_SECONDS = 0.1
_SEND_BUFFER_BYTES = 4 * 1024**2
_PACKET_HEADER = struct.Struct("=III")  # the sender's pid, the packet's index, the packet count

type EncodedRecord = tuple[str, msgspec.Raw]  # its kind, and the record as MessagePack

_encode = msgspec.msgpack.Encoder().encode
_decode_batch = msgspec.msgpack.Decoder(list[EncodedRecord]).decode


def create_socket_pair() -> tuple[socket.socket, socket.socket]:
    """Return the non-blocking sockets for RecordQueue and for RecordReceiver."""
    sender, receiver = socket.socketpair(
        socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK
    )
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
    return sender, receiver


class RecordQueue:
    """A worker's end. Its methods need a running event loop."""

    def __init__(
        self, sender: socket.socket, metrics: Metrics, max_bytes: int = MAX_QUEUED_BYTES
    ) -> None:
        self._socket = sender
        self._metrics = metrics
        self._max_bytes = max_bytes
        self._batch: list[EncodedRecord] = []
        self._batch_bytes = self._packet_bytes = 0
        # Each has a header, a payload, and the kinds of the records that it completes.
        self._packets: deque[tuple[bytes, memoryview, list[str]]] = deque()
        self._has_timer = self._is_blocked = False

    def put(self, kind: str, record: object) -> None:
        """Queue `record` for the writer's sink of this `kind`, or drop and count it if the queue
        is full. msgspec must be able to encode it, so its strings may hold no surrogates."""
        if self._packet_bytes >= self._max_bytes:
            self._metrics.add(RECORDS_DROPPED, kind)
            return
        data = _encode(record)
        self._batch.append((kind, msgspec.Raw(data)))
        self._batch_bytes += len(data)
        if self._batch_bytes >= _BATCH_BYTES:
            self._send_batch()
        elif not self._has_timer:
            self._has_timer = True
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._handle_timer)

    async def drain(self, timeout: float) -> None:
        """Send what the writer accepts within `timeout` seconds, and drop the rest."""
        self._send_batch()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while self._packets and loop.time() < deadline:
            await asyncio.sleep(0.01)
        while self._packets:
            self._drop_packet()
        self._send_packets()

    def _handle_timer(self) -> None:
        self._has_timer = False
        self._send_batch()

    def _send_batch(self) -> None:
        if not self._batch:
            return
        data, kinds = memoryview(_encode(self._batch)), [kind for kind, _ in self._batch]
        self._batch, self._batch_bytes = [], 0
        offsets = range(0, len(data), _PACKET_BYTES)
        for index, offset in enumerate(offsets):
            header = _PACKET_HEADER.pack(os.getpid(), index, len(offsets))
            payload = data[offset : offset + _PACKET_BYTES]
            self._packets.append((header, payload, kinds if offset == offsets[-1] else []))
        self._packet_bytes += len(data)
        if not self._is_blocked:
            self._send_packets()

    def _send_packets(self) -> None:
        while self._packets:
            try:
                self._socket.sendmsg(self._packets[0][:2])
            except BlockingIOError:
                break
            except OSError:
                self._drop_packet()
            else:
                self._packet_bytes -= len(self._packets.popleft()[1])
        if self._is_blocked != bool(self._packets):
            self._is_blocked = not self._is_blocked
            if self._is_blocked:
                asyncio.get_running_loop().add_writer(self._socket, self._send_packets)
            else:
                asyncio.get_running_loop().remove_writer(self._socket)

    def _drop_packet(self) -> None:
        _, payload, kinds = self._packets.popleft()
        self._packet_bytes -= len(payload)
        for kind in kinds:
            self._metrics.add(RECORDS_DROPPED, kind)


class RecordReceiver:
    """The writer's end."""

    def __init__(self, receiver: socket.socket) -> None:
        self.socket = receiver
        self._payloads: dict[int, list[memoryview]] = {}  # of incomplete batches, by pid

    def receive_records(self) -> Iterator[list[EncodedRecord]]:
        """Yield each batch that has arrived, without waiting for another."""
        while packet := self._receive_packet():
            pid, index, packet_count = _PACKET_HEADER.unpack_from(packet)
            payloads = self._payloads.pop(pid, [])[:index]
            if len(payloads) != index:  # the previous writer received the first packets
                continue
            payloads.append(memoryview(packet)[_PACKET_HEADER.size :])
            if len(payloads) < packet_count:
                self._payloads[pid] = payloads
            else:
                yield _decode_batch(b"".join(payloads) if index else payloads[0])

    def _receive_packet(self) -> bytes:
        try:
            return self.socket.recv(_PACKET_HEADER.size + _PACKET_BYTES)
        except BlockingIOError:
            return b""
