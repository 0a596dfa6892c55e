import os
import signal
import socket

import pytest

from tests.support.client import SmtpClient, encode_data
from tests.support.daemon import run_spamd
from tests.support.mail import HAM
from tests.support.processes import is_listening, is_running, list_process_tree, wait_until


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGRTMIN + 3])
def test_crashed_or_hung_worker_is_restarted_and_keeps_its_counters(harness, signal_number):
    daemon = harness.start_daemon(timeouts={"worker": 1.5})
    harness.connect_client(daemon).send(HAM)
    os.kill(daemon.workers[0], signal_number)
    wait_until(lambda: "starting another" in daemon.log)
    assert harness.connect_client(daemon).send(HAM) == [250]
    assert daemon.get_metric("spamd_messages_total") == 2
    assert daemon.get_metric("spamd_open_connections", door="smtp") == 1
    assert daemon.get_metric("spamd_process_restarts_total", process="worker") == 1


def test_sigterm_finishes_open_transactions_and_closes_idle_connections(harness):
    daemon = harness.start_daemon(workers=2)
    idle_client, busy_client = harness.connect_client(daemon), harness.connect_client(daemon)
    busy_client.start_data()
    daemon.process.terminate()
    idle_client.play_transcript("S: 421 4.3.2\n S: (closed)")
    wait_until(lambda: not is_listening(daemon.ports["smtp"]))
    busy_client.write(encode_data(HAM) + b"MAIL FROM:<another@x>\r\n")
    busy_client.play_transcript("S: 250\n S: 421\n S: (closed)")
    assert daemon.process.wait(10) == 0
    assert len(daemon.read_delivered()) == daemon.log.count("result=accepted") == 1


def test_shutdown_timeout_aborts_open_transactions(harness):
    daemon = harness.start_daemon(timeouts={"shutdown": 0.5})
    stalled_client = harness.connect_client(daemon)
    stalled_client.start_data()
    assert daemon.stop() == 0
    stalled_client.play_transcript("S: 421\n S: (closed)")
    assert daemon.read_delivered() == []


def test_daemon_restarts_after_the_supervisor_is_killed(harness):
    daemon = harness.start_daemon(lmtp="unix:lmtp")
    pids = list_process_tree(daemon.process.pid)
    daemon.process.kill()
    wait_until(lambda: not any(map(is_running, pids)))
    daemon.start()
    with SmtpClient(daemon.directory / "lmtp", lmtp=True) as client:
        assert client.send(HAM) == [250]
    daemon.stop()
    assert not (daemon.directory / "lmtp").exists()


@pytest.mark.parametrize(
    ("flags", "expected_error"),
    [
        ("", "no listener is configured"),
        ("--lmtp 2525", "needs a next hop; pass --next-hop"),
        ("--smtp 2525 --next-hop 127.0.0.1:10027", "write smtp://127.0.0.1:10027"),
        ("--smtp 0.0.0.0:2525 --next-hop maildir:inbox", "local listeners only"),
        ("--smtp 2525 --next-hop smtp://localhost:2525", "spamd's own smtp listener"),
        ("--smtp 0.0.0.0:2525 --next-hop smtp://127.0.0.2:2525", "spamd's own smtp listener"),
        ("--lmtp unix:a --next-hop lmtp:unix:./a", "spamd's own lmtp listener"),
        ("--http {used_port}", "Address already in use; stop the program"),
        ("--http unix:regular-file", "Address already in use"),
        ("--http 2525 --workers 0", "--workers: invalid value '0': expected an integer >= 1"),
    ],
)
def test_invalid_flags_prevent_startup(tmp_path, flags, expected_error):
    (tmp_path / "regular-file").write_text("kept")
    with socket.create_server(("127.0.0.1", 0)) as server:
        arguments = flags.format(used_port=server.getsockname()[1]).split()
        result = run_spamd("serve", "--state", "state", *arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert expected_error in result.stderr
    assert "Traceback" not in result.stderr
    assert (tmp_path / "regular-file").read_text() == "kept"
