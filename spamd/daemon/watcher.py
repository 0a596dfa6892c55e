"""Watch the model file, and keep the last valid model.

The served model is an unlinked copy that all workers map. Changes to the file do not affect it, so
a worker that restarts while the file is invalid still gets the last valid model.
"""

import logging
import mmap
import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from spamd.metrics import CORRECTIONS, MODEL_FILE_OK, MODEL_RELOADS, SAMPLES, Metrics
from spamd.model import serialization, starter
from spamd.model.errors import ModelError
from spamd.model.model import Model
from spamd.model.verdict import UNSURE

_RETRY_SECONDS = 2
_MAX_PAIRED_CLASSES = 20  # the number of correction series is quadratic in it

log = logging.getLogger("spamd")


@dataclass(frozen=True)
class SharedModel:
    descriptor: int
    model: Model


def map_model(descriptor: int) -> Model:
    size = os.fstat(descriptor).st_size
    return serialization.decode_model(
        mmap.mmap(descriptor, size, access=mmap.ACCESS_READ, trackfd=False) if size else b""
    )


def read_file_signature(path: Path) -> tuple[int, ...] | None:
    """Return a value that changes with the file, or None if it does not exist."""
    try:
        file_stat = path.stat()
    except FileNotFoundError:
        return None
    except OSError as error:
        return (error.errno or 0,)
    return file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns


def _load_shared_copy(path: Path) -> SharedModel:
    with path.open("rb") as source, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(source, copy)
        copy.flush()
        try:
            model = map_model(copy.fileno())
        except ModelError as error:
            raise type(error)(f"{path}: {error}") from None
        return SharedModel(os.dup(copy.fileno()), model)


class ModelWatcher:
    def __init__(self, path: Path, metrics: Metrics) -> None:
        self._path = path
        self._metrics = metrics
        self._last_signature = read_file_signature(path)
        self._is_untrained = self._last_signature is None
        self._retry_time: float | None = None
        self.served = _load_shared_copy(starter.PATH if self._is_untrained else path)
        metrics.set(MODEL_FILE_OK, 1)
        for result in ("ok", "failed"):
            metrics.add(MODEL_RELOADS, result, amount=0)
        self._export_class_series()

    def poll(self, *, force: bool = False) -> bool:
        """Load the file if it has changed. Return whether `served` is new."""
        signature = read_file_signature(self._path)
        has_changed = force or signature != self._last_signature
        # Timestamps are coarse: a partly written file may keep its signature once complete.
        should_retry = self._retry_time is not None and time.monotonic() > self._retry_time
        if not (has_changed or should_retry) or (signature is None and self._is_untrained):
            return False
        self._last_signature = signature
        try:
            loaded = _load_shared_copy(self._path)
        except (OSError, ModelError) as error:
            self._retry_time = time.monotonic() + _RETRY_SECONDS
            self._metrics.set(MODEL_FILE_OK, 0)
            if has_changed:
                self._metrics.add(MODEL_RELOADS, "failed")
                log.error("model rejected, still serving %s: %s", self.served.model.id, error)
            return False
        os.close(self.served.descriptor)
        self.served, self._retry_time, self._is_untrained = loaded, None, False
        self._metrics.set(MODEL_FILE_OK, 1)
        self._metrics.add(MODEL_RELOADS, "ok")
        self._export_class_series()
        return True

    def _export_class_series(self) -> None:
        """Initialize the learner's series to 0: Prometheus sees no increase in a new series."""
        classes = self.served.model.classes
        verdicts = (UNSURE, *classes) if len(classes) <= _MAX_PAIRED_CLASSES else (UNSURE,)
        for label in classes:
            self._metrics.add(SAMPLES, label, amount=0)
            for verdict in verdicts:
                self._metrics.add(CORRECTIONS, verdict, label, amount=0)
