"""Batch the messages of a loaded worker, which lowers the CPU cost of scoring each one.

Protocol I/O has priority. A message waits only while the event loop has such work, and never for
more messages to arrive.
"""

import asyncio
from collections.abc import Callable

from spamd.pipeline.context import MessageContext

MAX_LOOP_ITERATIONS = 12
MAX_MESSAGES = 32
MAX_BYTES = 256 * 1024


class BatchQueue[T]:
    def __init__(self, score_batch: Callable[[list[MessageContext]], list[T]]) -> None:
        self.has_recent_activity = False  # set by sessions on every read and reply
        self._score_batch = score_batch
        self._contexts: list[MessageContext] = []
        self._futures: list[asyncio.Future[T]] = []
        self._byte_count = self._remaining_iterations = 0

    def submit(self, context: MessageContext) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        self._contexts.append(context)
        self._futures.append(future)
        self._byte_count += len(context.content)
        if len(self._contexts) >= MAX_MESSAGES or self._byte_count >= MAX_BYTES:
            self._flush()
        elif not self._remaining_iterations:
            self._remaining_iterations, self.has_recent_activity = MAX_LOOP_ITERATIONS, True
            loop.call_soon(self._poll_activity)
        return future

    def _poll_activity(self) -> None:
        self._remaining_iterations -= 1
        if self._remaining_iterations and self.has_recent_activity:
            self.has_recent_activity = False
            asyncio.get_running_loop().call_soon(self._poll_activity)
            return
        self._remaining_iterations = 0
        if self._contexts:
            self._flush()

    def _flush(self) -> None:
        contexts, futures = self._contexts, self._futures
        self._contexts, self._futures, self._byte_count = [], [], 0
        for future, result in zip(futures, self._score_batch(contexts), strict=True):
            if not future.cancelled():
                future.set_result(result)
