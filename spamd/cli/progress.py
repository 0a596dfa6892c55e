"""A progress bar on standard error, when that is a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress

_REDRAW_SECONDS = 0.1


class ProgressBar:
    """A progress callback. The bar is displayed only while completed < total."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._progress: Progress | None = None
        self._next_redraw_time = 0.0

    def __call__(self, completed: int, total: int) -> None:
        if completed >= total:
            self.close()
        elif time.monotonic() >= self._next_redraw_time:
            self._progress = self._progress or self._start_display()
            self._progress.update(
                self._progress.task_ids[0], completed=completed, total=total, refresh=True
            )
            self._next_redraw_time = time.monotonic() + _REDRAW_SECONDS

    def close(self) -> None:
        if self._progress:
            self._progress.stop()
            self._progress = None

    def _start_display(self) -> Progress:
        progress = Progress(
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        progress.add_task(self._title)
        progress.start()
        return progress


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a progress callback, or None if standard error is not a terminal."""
    bar = ProgressBar(title)
    try:
        yield bar if sys.stderr.isatty() else None
    finally:
        bar.close()
