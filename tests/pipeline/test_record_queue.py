"""The queue from the workers to the writer, over real sockets."""

import asyncio
import random
import socket

import msgspec
import pytest

from spamd.metrics import RECORDS_DROPPED, Metrics
from spamd.pipeline.record_queue import RecordQueue, RecordReceiver, create_socket_pair


@pytest.fixture
def sockets():
    sender, receiver = create_socket_pair()
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 212_992)  # Linux's default maximum
    with sender, receiver:
        yield sender, receiver


async def receive_until_drained(queue, receiver):
    records, drain = [], asyncio.create_task(queue.drain(20))
    while True:
        is_done = drain.done()
        for batch in receiver.receive_records():
            records += [(kind, msgspec.msgpack.decode(data)) for kind, data in batch]
        if is_done:
            return records
        await asyncio.sleep(0)


@pytest.mark.asyncio
async def test_records_of_any_size_arrive_whole_and_in_order(sockets):
    rng, queue = random.Random(1), RecordQueue(sockets[0], Metrics())
    sizes = rng.choices([0, 10, 5000, 196_590, 900_000], k=60)
    expected = [(rng.choice("ab"), rng.randbytes(size)) for size in sizes]
    for kind, record in expected:
        queue.put(kind, record)
    assert await receive_until_drained(queue, RecordReceiver(sockets[1])) == expected


@pytest.mark.asyncio
async def test_full_queue_drops_and_counts_records_and_then_recovers(sockets):
    metrics, receiver = Metrics(), RecordReceiver(sockets[1])
    queue = RecordQueue(sockets[0], metrics, max_bytes=1_000_000)
    for _ in range(1000):
        queue.put("a", bytes(10_000))
    received_count = len(await receive_until_drained(queue, receiver))
    assert 100 <= received_count < 200
    assert metrics.sum_slots()[RECORDS_DROPPED, ("a",)] == [1000 - received_count]
    queue.put("a", 1)
    assert await receive_until_drained(queue, receiver) == [("a", 1)]


@pytest.mark.asyncio
@pytest.mark.parametrize("restarted", ["worker", "writer"])
async def test_restart_within_a_batch_loses_only_that_batch(sockets, restarted):
    queue, receiver = RecordQueue(sockets[0], Metrics()), RecordReceiver(sockets[1])
    queue.put("a", bytes(2_000_000))
    if restarted == "worker":
        await queue.drain(0)
        queue = RecordQueue(sockets[0], Metrics())
    assert list(receiver.receive_records()) == []
    if restarted == "writer":
        receiver = RecordReceiver(sockets[1])
    queue.put("a", bytes(300_000))
    assert await receive_until_drained(queue, receiver) == [("a", bytes(300_000))]
