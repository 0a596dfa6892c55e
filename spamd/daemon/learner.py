"""The learner: it publishes corrections and sender lists, and refits as corrections accumulate.

It only polls the store's revisions. Each job runs in a forked process, so corrections are still
published during a long refit. Every step is atomic, so all of them may be killed at any moment.
"""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack

from spamd import metrics as catalog
from spamd.config.learning import SPAM_TRAP_USER
from spamd.config.schema import Config
from spamd.daemon.job import EXPECTED_ERRORS, Job
from spamd.metrics import Metrics
from spamd.storage import labels, model_registry, senders, size_cap, state_directory, users
from spamd.storage.selection import DISPUTED
from spamd.storage.sender_publisher import list_stale_indexes, publish_indexes
from spamd.training.publisher import Directions, Publisher
from spamd.training.service import LEARNER_LOCK, TrainingService

_POLL_SECONDS = 0.2
_POLL_TIMEOUT_SECONDS = 10
_BATCH_SECONDS = 0.7  # from the start of one publication to the start of the next
_INSPECTION_SECONDS = 30  # between inspections of a store that has not changed
_RETRY_SECONDS = 2
_REFIT_RETRY_SECONDS = 600

log = logging.getLogger("spamd")


def run_learner(config: Config, metrics: Metrics) -> None:
    Learner(config, metrics).run()


class Learner:
    def __init__(self, config: Config, metrics: Metrics) -> None:
        self._config = config
        self._metrics = metrics
        self._service = TrainingService(config, reply_timeout=_POLL_TIMEOUT_SECONDS)
        self._lock: ExitStack | None = None
        self._refit_job: Job[tuple[str, str]] | None = None
        self._revision = -1  # the last that was published and inspected
        self._next_inspection_time = self._next_refit_time = 0.0
        self._class_names: set[str] = set()
        self._dropped_count: int | None = None
        self._error = ""

    def run(self) -> None:
        for result in ("published", "refused", "failed"):
            self._metrics.add(catalog.REFITS, result, amount=0)
        for metric in (catalog.SAMPLES_DROPPED, catalog.DISPUTED, catalog.USERS_AT_LIMIT):
            self._metrics.add(metric, amount=0)
        while True:
            start_time, error_text = time.monotonic(), ""
            try:
                interval = self._poll()
            except EXPECTED_ERRORS as error:
                interval, error_text = _RETRY_SECONDS, str(error)
            self._report_status(error_text)
            time.sleep(max(start_time + interval - time.monotonic(), 0))

    def _poll(self) -> float:
        """Return the interval between the start of this poll and the next, in seconds."""
        if not self._lock:
            lock = ExitStack()
            lock.enter_context(state_directory.lock_file(self._config.state / LEARNER_LOCK))
            self._lock = lock
        if self._refit_job and self._refit_job.is_done:
            self._finish_refit(self._refit_job)
        if list_stale_indexes(self._config.state, senders.read_state(self._service.store)):
            self._start_job(_publish_senders).wait_for_result()
        revision = self._service.store.read_metadata().revision
        needs_publishing = revision != self._revision and not self._service.is_published()
        if needs_publishing:
            model_id, directions = self._start_job(_publish).wait_for_result()
            for direction, count in directions.items():
                self._metrics.add(catalog.CORRECTIONS, *direction, amount=count)
            if directions:
                log.info("corrections published: %d, in model %s", directions.total(), model_id)
        if revision != self._revision or time.monotonic() > self._next_inspection_time:
            self._update_gauges()
            is_idle = not self._refit_job and time.monotonic() > self._next_refit_time
            if is_idle and (self._service.is_rebuild_due() or self._service.is_refit_due()):
                self._refit_job = self._start_job(_refit)
            self._service.store.close()  # in case its file has been replaced, as from a backup
            self._next_inspection_time = time.monotonic() + _INSPECTION_SECONDS
            self._revision = revision
        return _BATCH_SECONDS if needs_publishing else _POLL_SECONDS

    def _start_job[T](self, function: Callable[[TrainingService], T]) -> Job[T]:
        def run() -> T:
            with TrainingService(self._config) as service:
                return function(service)

        self._service.store.close()  # a connection must not cross a fork
        return Job(run)

    def _update_gauges(self) -> None:
        store, metrics = self._service.store, self._metrics
        counts = self._service.count_samples()
        self._class_names |= counts.keys()
        for class_name in self._class_names:
            metrics.set(catalog.SAMPLES, counts.get(class_name, 0), class_name)
        metrics.set(catalog.STORE_SIZE, size_cap.get_store_size(store))
        metrics.set(catalog.DISPUTED, labels.count_labels(store, DISPUTED)[0])
        limit = self._config.learning.user_daily_limit
        change_counts = users.count_recent_changes(store)
        del change_counts[SPAM_TRAP_USER]  # busy traps reach the limit every day
        metrics.set(catalog.USERS_AT_LIMIT, sum(x >= limit for x in change_counts.values()))
        dropped_count = store.read_metadata().dropped_count
        if self._dropped_count is not None and dropped_count > self._dropped_count:
            new_count = dropped_count - self._dropped_count
            metrics.add(catalog.SAMPLES_DROPPED, amount=new_count)
            log.warning("oldest samples dropped to stay under learning.max_store_mb: %d", new_count)
        self._dropped_count = dropped_count

    def _finish_refit(self, job: Job[tuple[str, str]]) -> None:
        self._refit_job = None
        try:
            result, detail = job.wait_for_result()
        except EXPECTED_ERRORS as error:
            result, detail = "failed", str(error)
        if result:
            self._metrics.add(catalog.REFITS, result)
            level = logging.INFO if result == "published" else logging.ERROR
            log.log(level, "refit %s: %s", result, detail)
        delay = {"failed": _REFIT_RETRY_SECONDS, "": _RETRY_SECONDS}.get(result, 0)
        self._next_refit_time = time.monotonic() + delay
        self._next_inspection_time = min(self._next_inspection_time, self._next_refit_time)

    def _report_status(self, error: str) -> None:
        self._metrics.set(catalog.LEARNING_OK, not error)
        if error and not self._error:
            log.error("learning has stopped, and mail still flows: %s", error)
        elif self._error and not error:
            log.info("learning has resumed")
        self._error = error


def _publish(service: TrainingService) -> tuple[str, Directions]:
    directions: Directions = Counter()
    return Publisher(service.config, service.store).publish(directions=directions), directions


def _publish_senders(service: TrainingService) -> None:
    publish_indexes(service.store, service.config.state)


def _refit(service: TrainingService) -> tuple[str, str]:
    """Return the value of the `result` label, or "" if there was nothing to do, and the detail."""
    os.nice(10)
    with service.store.database.lock_refits(wait=False) as is_acquired:
        if not is_acquired:
            return "", ""
        if service.is_rebuild_due() and (base := model_registry.get_base(service.store)):
            log.info("refitting")
            service.refitter.rebuild(base)
            return "published", "without the labels that were withdrawn"
        if not service.is_refit_due():
            return "", ""
        log.info("refitting")
        validation = service.refitter.refit()
    if validation and validation.is_rejected:
        return "refused", f"{validation}; look for wrong corrections with `spamd samples`"
    return ("published", str(validation)) if validation else ("", "")
