"""Logging never blocks mail or the supervisor."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.daemon import Daemon
from tests.support.mail import HAM
from tests.support.processes import is_listening, wait_until

SMALL_QUEUE = """
from spamd.cli import main
from spamd.daemon import output
output.MAX_QUEUED_WRITES = 4
main()
"""


@pytest.mark.parametrize("reader", ["stalled", "closed"])
def test_unread_standard_error_blocks_nothing_and_drops_are_counted(harness, tmp_path, reader):
    daemon = Daemon(
        tmp_path, next_hop=harness.start_next_hop().url, command=[sys.executable, "-c", SMALL_QUEUE]
    )
    daemon.process = subprocess.Popen(
        daemon.command, stderr=subprocess.PIPE, pipesize=4096, start_new_session=True
    )
    try:
        if reader == "closed":
            daemon.process.stderr.close()
        wait_until(lambda: is_listening(daemon.ports["smtp"]))
        client = harness.connect_client(daemon)
        assert [client.send(HAM) for _ in range(400)] == [[250]] * 400
        wait_until(lambda: daemon.get_metric("spamd_log_lines_dropped_total") > 200)
        os.kill(daemon.workers[0], signal.SIGKILL)  # which the supervisor logs
        assert harness.connect_client(daemon).send(HAM) == [250]
        assert daemon.get("/healthz") == "ok\n"
        assert daemon.stop() == 0
    finally:
        daemon.kill()
        daemon.process.stderr.close()
