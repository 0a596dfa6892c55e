"""Operations that fit a model. Each runs in a new process, so the console's own stays small.

Usage: python -m spamd.web.console.tasks, with a JSON list on standard input: the encoded config,
the task's name and its arguments. The result or the error is the last line of output.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from spamd.config import load
from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.model.errors import ModelError
from spamd.pipeline.history_service import HistoryService
from spamd.training.service import TrainingService
from spamd.web.console.errors import PageError


class Task(NamedTuple):
    title: str
    result: Future[str]


class TaskRunner:
    """Runs one task at a time."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._lock = threading.Lock()
        self.current: Task | None = None

    def check_idle(self) -> None:
        if task := self.current:
            raise PageError(409, f"Another task is running: {task.title}. Try again after it.")

    def start(self, title: str, function: Callable[..., str], *arguments: str) -> Future[str]:
        with self._lock:
            self.check_idle()
            self.current = task = Task(title, Future())
        request = [load.encode_config(self._config).decode(), function.__name__, *arguments]
        threading.Thread(target=self._run, args=(task, json.dumps(request))).start()
        return task.result

    def _run(self, task: Task, request: str) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        try:
            process = subprocess.run(command, input=request, capture_output=True, text=True)
            if process.returncode:
                cause = process.stderr.strip().rpartition("\n")[2] or "its process died"
                raise UserError(f"{task.title} failed: {cause}")
        except (UserError, OSError) as error:
            self.current = None
            task.result.set_exception(error)
        else:
            self.current = None
            task.result.set_result(process.stdout.strip())


def refit_model(config: Config) -> str:
    with TrainingService(config) as service:
        version = service.refitter.train(service.resolve_settings())
        service.publisher.publish()
    return f"Published model {version.id}."


def erase_user(config: Config, name: str) -> str:
    with HistoryService(config) as history:
        summary, model_count, row_count = history.erase_user(name)
    return (
        f"Erased the user. Deleted labels: {summary.forgotten:,}; "
        f"rows of the history: {row_count:,}; kept models: {model_count}."
    )


def main() -> None:
    os.nice(10)
    encoded_config, name, *arguments = json.load(sys.stdin)
    functions: dict[str, Callable[..., str]] = {
        "refit_model": refit_model,
        "erase_user": erase_user,
    }
    try:
        print(functions[name](load.decode_config(encoded_config.encode()), *arguments))
    except (UserError, ModelError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
