"""The daemon's metrics, in memory shared by all its processes.

Each process writes to its own slot, with no lock or system call, and any process can sum the
slots. A restarted process reuses its slot, so counters never decrease and memory is bounded.
"""

import mmap
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

_DURATION_BUCKETS = (
    *(0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05),
    *(0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0),
)
_SIZE_BUCKETS = tuple(float(1024 * 4**power) for power in range(10))
_PROBABILITY_BUCKETS = (0.001, 0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 0.999, 1.0)


@dataclass(frozen=True, eq=False)
class Metric:
    kind: Literal["counter", "gauge", "histogram"]
    name: str
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        REGISTRY[self.name] = self

    @property
    def cell_count(self) -> int:
        """The float64 cells in one series. A histogram has its buckets, +Inf and the sum."""
        return len(self.buckets) + 2 if self.buckets else 1


REGISTRY: dict[str, Metric] = {}

MESSAGES = Metric("counter", "spamd_messages_total", "Messages scored.", ("door", "class"))
RESULTS = Metric(
    "counter", "spamd_results_total", "Messages, by the reply to the client.", ("door", "result")
)
NEXT_HOP_RESULTS = Metric(
    "counter", "spamd_next_hop_results_total", "Messages, by the next hop's reply.", ("result",)
)
ERRORS = Metric("counter", "spamd_errors_total", "Errors and rejected requests.", ("kind",))
CONNECTIONS = Metric("gauge", "spamd_open_connections", "Connected clients.", ("door",))
SCORING_TIME = Metric(
    "histogram", "spamd_scoring_seconds", "Time to score a message.", buckets=_DURATION_BUCKETS
)
TRANSACTION_TIME = Metric(
    "histogram",
    "spamd_transaction_seconds",
    "Time from a message's first command to the last reply.",
    ("door",),
    _DURATION_BUCKETS,
)
NEXT_HOP_TIME = Metric(
    "histogram",
    "spamd_next_hop_seconds",
    "Time that a message waited for the next hop.",
    buckets=_DURATION_BUCKETS,
)
SIZE = Metric("histogram", "spamd_message_size_bytes", "Size of messages.", buckets=_SIZE_BUCKETS)
PROBABILITY = Metric(
    "histogram",
    "spamd_spam_probability",
    "Probability that a message is unwanted.",
    buckets=_PROBABILITY_BUCKETS,
)
OVERRIDES = Metric(
    "counter", "spamd_overrides_total", "Messages that sender policy decided.", ("reason",)
)
DKIM_CHECKS = Metric("counter", "spamd_dkim_checks_total", "DKIM verifications.", ("result",))
OUTGOING_SPAM = Metric("counter", "spamd_outgoing_spam_total", "Spam from logged-in users.")
MODEL_INFO = Metric("gauge", "spamd_model_info", "The served model.", ("id",))
MODEL_AGE = Metric("gauge", "spamd_model_age_seconds", "Time since the model was published.")
MODEL_STARTER = Metric("gauge", "spamd_model_starter", "1 while the starter model is in use.")
MODEL_RELOADS = Metric("counter", "spamd_model_reloads_total", "Model reloads.", ("result",))
MODEL_FILE_OK = Metric("gauge", "spamd_model_file_ok", "0 while the model file is rejected.")
CONFIG_OK = Metric("gauge", "spamd_config_ok", "0 if the last reload rejected the config.")
WORKERS = Metric("gauge", "spamd_workers", "Workers that are serving.")
RESTARTS = Metric(
    "counter", "spamd_process_restarts_total", "Processes that crashed or hung.", ("process",)
)
CORRECTIONS = Metric(
    "counter", "spamd_corrections_total", "Corrections, by verdict and class.", ("from", "to")
)
REFITS = Metric("counter", "spamd_refits_total", "Background refits.", ("result",))
LEARNING_OK = Metric("gauge", "spamd_learning_ok", "0 while corrections cannot be published.")
SAMPLES = Metric("gauge", "spamd_samples", "Stored samples.", ("class",))
STORE_SIZE = Metric("gauge", "spamd_store_size_bytes", "Size of the stored samples.")
DISPUTED = Metric("gauge", "spamd_disputed_labels", "Labels of users that await confirmation.")
USERS_AT_LIMIT = Metric("gauge", "spamd_users_at_limit", "Users at the daily limit of corrections.")
SAMPLES_DROPPED = Metric(
    "counter", "spamd_samples_dropped_total", "Samples dropped by the size cap."
)
LOG_LINES_DROPPED = Metric(
    "counter", "spamd_log_lines_dropped_total", "Log lines that standard error did not accept."
)
RECORDS_WRITTEN = Metric(
    "counter", "spamd_records_written_total", "Records that the writer stored.", ("kind",)
)
RECORDS_DROPPED = Metric(
    "counter", "spamd_records_dropped_total", "Records lost to a full queue or an error.", ("kind",)
)
WRITER_OK = Metric("gauge", "spamd_writer_ok", "0 while the writer's database fails.", ("kind",))
HISTORY_SIZE = Metric("gauge", "spamd_history_size_bytes", "Estimated size of the history.")

type Series = tuple[Metric, tuple[str, ...]]

# A slot: a line of tab-separated name and label values for each series, then the series' cells.
_NAMES_BYTES, _CELLS_BYTES = 256 * 1024, 64 * 1024
_SLOT_BYTES = _NAMES_BYTES + _CELLS_BYTES


class Metrics:
    """Create this once, before the first fork. Each child process then calls `claim_slot`."""

    def __init__(self, slot_count: int = 1) -> None:
        self._memory = mmap.mmap(-1, slot_count * _SLOT_BYTES)
        self._slot_count = slot_count
        self.claim_slot(0)

    def claim_slot(self, slot: int) -> None:
        self._slot = slot
        self._series = dict(self._read_slot(slot))
        for (metric, _), cells in self._series.items():
            if metric.kind == "gauge":
                cells[0] = 0

    def add(self, metric: Metric, *labels: str, amount: float = 1) -> None:
        (self._series.get((metric, labels)) or self._create_series(metric, labels))[0] += amount

    def set(self, metric: Metric, value: float, *labels: str) -> None:
        (self._series.get((metric, labels)) or self._create_series(metric, labels))[0] = value

    def create_observer(self, metric: Metric, *labels: str) -> Callable[[float], None]:
        """Return the function that adds a value to this histogram."""
        cells = self._series.get((metric, labels)) or self._create_series(metric, labels)
        buckets = metric.buckets

        def observe(value: float) -> None:
            cells[bisect_left(buckets, value)] += 1
            cells[-1] += value

        return observe

    def sum_slots(self) -> dict[Series, list[float]]:
        """Sum each series over all processes."""
        totals: dict[Series, list[float]] = {}
        for slot in range(self._slot_count):
            for series, cells in self._read_slot(slot):
                subtotals = totals.get(series, [0.0] * len(cells))
                totals[series] = [
                    subtotal + cell for subtotal, cell in zip(subtotals, cells, strict=True)
                ]
        return totals

    def _find_names_end(self, slot: int) -> int:
        """Return the offset after the last complete line: the owner may be writing another."""
        start = slot * _SLOT_BYTES
        return self._memory.rfind(b"\n", start, self._memory.find(b"\0", start)) + 1 or start

    def _read_slot(self, slot: int) -> Iterator[tuple[Series, memoryview[float]]]:
        start = slot * _SLOT_BYTES
        cells = memoryview(self._memory)[start + _NAMES_BYTES : start + _SLOT_BYTES].cast("d")
        for line in self._memory[start : self._find_names_end(slot)].decode().split("\n")[:-1]:
            name, *labels = line.split("\t")
            metric = REGISTRY[name]
            yield (metric, tuple(labels)), cells[: metric.cell_count]
            cells = cells[metric.cell_count :]

    def _create_series(self, metric: Metric, labels: tuple[str, ...]) -> memoryview[float]:
        line = "\t".join([metric.name, *labels]).encode() + b"\n"
        offset = self._find_names_end(self._slot)
        used_cell_count = sum(map(len, self._series.values())) + metric.cell_count
        if offset % _SLOT_BYTES + len(line) >= _NAMES_BYTES or used_cell_count * 8 > _CELLS_BYTES:
            # The slot is full. Discard this series' values rather than fail the message.
            return memoryview(bytearray(8 * metric.cell_count)).cast("d")
        self._memory[offset : offset + len(line)] = line
        self._series = dict(self._read_slot(self._slot))
        return self._series[metric, labels]
