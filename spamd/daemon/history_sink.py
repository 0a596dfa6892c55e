"""The writer's sink for the history: it stores records, expires them and links corrections."""

from spamd.config.schema import Config
from spamd.metrics import HISTORY_SIZE, Metrics
from spamd.storage.history import links, retention
from spamd.storage.history.database import HistoryDatabase
from spamd.storage.history.ids import IdAllocator
from spamd.storage.history.records import MessageRecord, insert_records
from spamd.storage.store import open_store


class HistorySink:
    record_type = MessageRecord

    def __init__(self, config: Config, metrics: Metrics) -> None:
        self._metrics = metrics
        self._history = HistoryDatabase(config)
        self._store = open_store(config)
        self._allocator = IdAllocator()

    def write_records(self, records: list[MessageRecord]) -> None:
        insert_records(self._history, self._allocator, records)

    def run_maintenance(self) -> bool:
        if not self._history.is_shared:  # in case a file has been replaced or deleted
            self.close()
        has_more_expired = retention.delete_expired(self._history)
        self._metrics.set(HISTORY_SIZE, retention.measure_size(self._history))
        return links.link_corrections(self._history, self._store) or has_more_expired

    def close(self) -> None:
        self._history.close()
        self._store.close()
