"""The writer process: it stores the records that the workers queue, in batches.

Each kind of record has a sink. A sink that fails loses its batch, which is counted. While a sink
is slow, the workers' queues fill and then drop records. Neither delays mail.

To add a kind, call `recorder.queue.put(kind, record)` in the worker, and add its sink to
`_create_sinks`. The writer restarts when the config changes.
"""

import logging
import select
import signal
import socket
import time
from collections.abc import Mapping
from typing import Any, Protocol

import msgspec

from spamd.config.schema import Config
from spamd.daemon.history_sink import HistorySink
from spamd.daemon.job import EXPECTED_ERRORS
from spamd.daemon.sender_sinks import CorrespondentSink, SpamTrapSink
from spamd.metrics import RECORDS_DROPPED, RECORDS_WRITTEN, WRITER_OK, Metrics
from spamd.pipeline.observations import CORRESPONDENTS, SPAM_TRAPS
from spamd.pipeline.record_queue import RecordReceiver
from spamd.storage.history.records import HISTORY_KIND

_BATCH_SECONDS = 0.5
_MAX_BATCH_BYTES = 2 * 1024**2
_MAINTENANCE_SECONDS = 5

log = logging.getLogger("spamd")


class RecordSink[T](Protocol):
    """Its methods may block, and raise one of EXPECTED_ERRORS if the database is unavailable."""

    record_type: type[T]

    def write_records(self, records: list[T]) -> None: ...

    def run_maintenance(self) -> bool:
        """Do a short step of periodic work, such as expiry. Return whether more is due now."""


def run_writer(
    config: Config, metrics: Metrics, receiver: socket.socket, *, drain_only: bool = False
) -> None:
    writer = Writer(_create_sinks(config, metrics), metrics, RecordReceiver(receiver))
    signal.signal(signal.SIGTERM, lambda signal_number, frame: writer.stop())
    if drain_only:
        writer.stop()
    writer.run()


def _create_sinks(config: Config, metrics: Metrics) -> dict[str, RecordSink[Any]]:
    sinks: dict[str, RecordSink[Any]] = {
        CORRESPONDENTS: CorrespondentSink(config),
        SPAM_TRAPS: SpamTrapSink(config),
    }
    # With the history off, a local one still expires. A shared one is left to the other hosts.
    if config.is_history_enabled or not config.store:
        sinks[HISTORY_KIND] = HistorySink(config, metrics)
    return sinks


class Writer:
    def __init__(
        self, sinks: Mapping[str, RecordSink[Any]], metrics: Metrics, receiver: RecordReceiver
    ) -> None:
        self._sinks = sinks
        self._metrics = metrics
        self._receiver = receiver
        self._decoders = {
            kind: msgspec.msgpack.Decoder(sink.record_type) for kind, sink in sinks.items()
        }
        self._maintenance_times = dict.fromkeys(sinks, 0.0)
        self._failed_steps: dict[str, set[str]] = {kind: set() for kind in sinks}
        self._is_stopping = False
        self._stop_reader, self._stop_writer = socket.socketpair()

    def stop(self) -> None:
        """Make `run` return once it has written the records that have arrived."""
        self._is_stopping = True
        self._stop_writer.send(b".")

    def run(self) -> None:
        for kind in self._sinks:
            self._metrics.add(RECORDS_WRITTEN, kind, amount=0)
            self._metrics.add(RECORDS_DROPPED, kind, amount=0)
            self._metrics.set(WRITER_OK, True, kind)
        with self._stop_reader, self._stop_writer:
            while not self._is_stopping:
                self._run_maintenance()
                self._write_batch()
            self._write_batch()

    def _write_batch(self) -> None:
        for kind, records in self._collect_batch().items():
            is_written = False
            if sink := self._sinks.get(kind):  # a reload may have removed it
                try:
                    sink.write_records(list(map(self._decoders[kind].decode, records)))
                    is_written = True
                    self._report_status(kind, "write", None)
                except Exception as error:
                    self._report_status(kind, "write", error)
            metric = RECORDS_WRITTEN if is_written else RECORDS_DROPPED
            self._metrics.add(metric, kind, amount=len(records))

    def _collect_batch(self) -> dict[str, list[msgspec.Raw]]:
        records: dict[str, list[msgspec.Raw]] = {}
        byte_count = 0
        deadline = min([time.monotonic() + _BATCH_SECONDS, *self._maintenance_times.values()])
        while True:
            for batch in self._receiver.receive_records():
                for kind, record in batch:
                    records.setdefault(kind, []).append(record)
                    byte_count += len(record)
                if byte_count >= _MAX_BATCH_BYTES:
                    return records
            if self._is_stopping or (timeout := deadline - time.monotonic()) <= 0:
                return records
            select.select([self._receiver.socket, self._stop_reader], [], [], timeout)

    def _run_maintenance(self) -> None:
        for kind, sink in self._sinks.items():
            if time.monotonic() < self._maintenance_times[kind]:
                continue
            is_due = False
            try:
                is_due = sink.run_maintenance()
                self._report_status(kind, "maintain", None)
            except Exception as error:
                self._report_status(kind, "maintain", error)
            self._maintenance_times[kind] = 0 if is_due else time.monotonic() + _MAINTENANCE_SECONDS

    def _report_status(self, kind: str, step: str, error: Exception | None) -> None:
        failed_steps = self._failed_steps[kind]
        if error and step not in failed_steps:
            failed_steps.add(step)
            # The text of an unexpected exception may quote mail.
            cause = error if isinstance(error, EXPECTED_ERRORS) else type(error).__name__
            log.error("cannot %s the %s records, and mail still flows: %s", step, kind, cause)
        elif not error and step in failed_steps:
            failed_steps.remove(step)
            log.info("the writer can %s the %s records again", step, kind)
        self._metrics.set(WRITER_OK, not failed_steps, kind)
