"""A forked process that runs one function, so that its memory is freed afterwards."""

import logging
import multiprocessing
import os
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import cast

from spamd.errors import UserError
from spamd.model.errors import ModelError

EXPECTED_ERRORS = (UserError, ModelError, OSError)

log = logging.getLogger("spamd")


class Job[T]:
    def __init__(self, function: Callable[[], T]) -> None:
        context = multiprocessing.get_context("fork")
        self._receiver, sender = context.Pipe(duplex=False)
        with sender:
            self._process = context.Process(target=_run, args=(function, sender))
            self._process.start()

    @property
    def is_done(self) -> bool:
        return bool(wait([self._receiver], 0))

    def wait_for_result(self) -> T:
        """Return the function's result, or raise one of EXPECTED_ERRORS."""
        try:
            result = self._receiver.recv()
        except EOFError:
            result = UserError("its process died")
        finally:
            self._receiver.close()
            self._process.join()
        if isinstance(result, Exception):
            raise result
        return cast(T, result)


def _run(function: Callable[[], object], sender: Connection) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        sender.send(function())
    except EXPECTED_ERRORS as error:
        sender.send(error)
    except Exception:
        log.exception("a job of the learner failed")
    finally:
        logging.shutdown()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
