import asyncio

from spamd.config.load import ConfigSource
from spamd.filter import Filter
from spamd.message.document import Document
from spamd.metrics import ERRORS, Metrics
from spamd.model.starter import load_starter
from spamd.pipeline import batch
from spamd.pipeline.context import MessageContext
from spamd.pipeline.processor import MessageProcessor
from spamd.pipeline.recorder import Recorder
from tests.support.mail import HAM, SPAM


def create_recording_queue():
    """Return a queue whose result is the message's content, and the list of its batches."""
    batches = []

    def record_batch(contexts):
        batches.append([context.content for context in contexts])
        return batches[-1]

    return batch.BatchQueue(record_batch), batches


def submit_content(queue, content):
    return queue.submit(MessageContext("milter", content))


async def run_loop_iterations(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def test_idle_loop_delays_no_message():
    queue, batches = create_recording_queue()
    for content in (b"a", b"b"):
        future = submit_content(queue, content)
        await run_loop_iterations(2)
        assert future.result() == content
    assert batches == [[b"a"], [b"b"]]


async def test_busy_loop_batches_messages_without_starvation():
    queue, batches = create_recording_queue()
    for iteration in range(batch.MAX_LOOP_ITERATIONS):
        submit_content(queue, bytes([iteration]))
        queue.has_recent_activity = True
        await run_loop_iterations(1)
    assert batches == [[bytes([iteration]) for iteration in range(batch.MAX_LOOP_ITERATIONS)]]


async def test_full_batch_is_scored_immediately():
    queue, batches = create_recording_queue()
    for content in [b"a"] * batch.MAX_MESSAGES + [b"b", bytes(batch.MAX_BYTES)]:
        submit_content(queue, content)
    assert list(map(len, batches)) == [batch.MAX_MESSAGES, 2]


async def test_cancelled_message_does_not_affect_its_batch():
    queue, _ = create_recording_queue()
    submit_content(queue, b"a").cancel()
    assert await asyncio.wait_for(submit_content(queue, b"b"), 5) == b"b"


async def test_batching_changes_no_score_and_isolates_errors(monkeypatch):
    parse, spam_filter, metrics = Document.parse, Filter(load_starter()), Metrics()
    monkeypatch.setattr(Document, "parse", lambda raw: 1 / 0 if raw == b"boom" else parse(raw))
    config = ConfigSource(flags={"milter": "1"}).load()
    processor = MessageProcessor(spam_filter, config, Recorder(metrics, config.listeners, print))
    for messages in ([HAM, SPAM, b""], [HAM, b"boom", SPAM]):
        futures = [submit_content(processor.batch_queue, message) for message in messages]
        expected = [None if raw == b"boom" else spam_filter.check(raw) for raw in messages]
        assert [scoring.outcome for scoring in await asyncio.gather(*futures)] == expected
    assert metrics.sum_slots()[ERRORS, ("scoring",)] == [1]
