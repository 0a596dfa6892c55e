"""The units, and the daemon's side of systemd's protocols."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from tests.support import mail
from tests.support.client import SmtpClient
from tests.support.console import ACCOUNT, PASSWORD, HttpClient
from tests.support.daemon import SPAMD, Daemon, run_spamd
from tests.support.mail import HAM, SPAM
from tests.support.processes import find_free_port, is_listening, list_children, wait_until
from tests.support.requirements import require_program
from tests.support.servers import ROOT

SERVICE = ROOT / "systemd/spamd-filter.service"


def run_systemd_analyze(*arguments):
    return subprocess.run(
        [require_program("systemd-analyze"), *arguments], capture_output=True, text=True
    )


def get_unit_values(name):
    return re.findall(rf"(?m)^{name}=(.*)", SERVICE.read_text())


def test_exposure_score_is_at_most_1_5():
    report = run_systemd_analyze("security", "--offline=true", SERVICE).stdout
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 1.5


def test_units_pass_systemd_analyze_verify(tmp_path):
    for unit in (SERVICE, SERVICE.with_suffix(".socket")):
        text = unit.read_text().replace("/opt/spamd-filter/bin", str(Path(sys.executable).parent))
        (tmp_path / unit.name).write_text(text)
    result = run_systemd_analyze("verify", *tmp_path.iterdir())
    assert (result.returncode, "spamd-filter" in result.stderr) == (0, False), result.stderr


def test_sysusers_file_creates_the_service_user(tmp_path):
    (tmp_path / "etc").mkdir()
    command = [require_program("systemd-sysusers"), f"--root={tmp_path}", "-"]
    subprocess.run(command, input=SERVICE.with_suffix(".sysusers").read_bytes(), check=True)
    assert (tmp_path / "etc/passwd").read_text().startswith(f"{get_unit_values('User')[0]}:")


@pytest.fixture
def notify_socket(tmp_path):
    """The environment that systemd gives a service, and a function that awaits a notification."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))

        def receive_until(text, timeout=20):
            manager.settimeout(timeout)
            while text not in (notification := manager.recv(4096).decode()):
                pass
            return notification

        yield (
            {**os.environ, "NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "800000"},
            receive_until,
        )


def test_ready_reload_and_stop(tmp_path, notify_socket):
    env, receive_until = notify_socket
    daemon = Daemon(tmp_path, env=env, workers=2).launch()
    try:
        assert re.search(
            r"STATUS=Serving model \w+ \(starter\) with 2 of 2", receive_until("READY=1")
        )
        with SmtpClient(daemon.ports["smtp"]) as client:
            assert client.send(HAM) == [250]
        daemon.configure(wokers=1)
        daemon.process.send_signal(signal.SIGHUP)
        assert "MONOTONIC_USEC=" in receive_until("RELOADING=1")
        receive_until("READY=1")
        assert 'did you mean "workers"' in receive_until("config rejected")
        daemon.process.terminate()
        receive_until("STOPPING=1")
    finally:
        daemon.kill()


def test_watchdog_is_not_notified_while_a_worker_hangs(harness, notify_socket):
    env, receive_until = notify_socket
    daemon = harness.start_daemon(env=env, workers=2, timeouts={"worker": 4})
    receive_until("WATCHDOG=1")
    os.kill(daemon.workers[0], signal.SIGSTOP)
    with pytest.raises(TimeoutError):
        for _ in range(20):
            receive_until("WATCHDOG=1", 1)
    assert "killing it" not in daemon.log
    receive_until("WATCHDOG=1")
    wait_until(lambda: "killing it" in daemon.log)


def test_systemd_socket_activate_by_address_and_by_name(tmp_path):
    daemon = Daemon(tmp_path, protocols=["smtp"])
    lmtp = find_free_port()
    daemon.command[:0] = [
        require_program("systemd-socket-activate"),
        *("-l", f"127.0.0.1:{daemon.ports['smtp']}", "-l", f"127.0.0.1:{lmtp}"),
        "--fdname=spamd-filter.socket:lmtp",
    ]
    daemon.launch()
    try:
        wait_until(lambda: is_listening(lmtp))
        with (
            SmtpClient(daemon.ports["smtp"]) as smtp_client,
            SmtpClient(lmtp, lmtp=True) as lmtp_client,
        ):
            assert smtp_client.send(HAM) + lmtp_client.send(HAM) == [250, 250]
        daemon.reload()
        assert daemon.get_metric("spamd_config_ok") == 1
    finally:
        daemon.kill()


def test_restart_on_an_inherited_socket_refuses_no_connection(harness, tmp_path):
    next_hop = harness.start_next_hop()
    path = tmp_path / "smtp"
    daemon = Daemon(tmp_path, smtp=f"unix:{path}", next_hop=next_hop.url)
    daemon.command[:0] = ["sh", "-c", 'export LISTEN_PID=$$ LISTEN_FDS=1; exec "$@" 3<&0', "sh"]
    codes, stop_event = [], threading.Event()

    def send_messages():
        while not stop_event.is_set():
            with SmtpClient(path) as client:
                codes.extend(client.send(HAM))

    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        daemon.stdin = listener
        sender = threading.Thread(target=send_messages, daemon=True)
        sender.start()
        for _ in range(3):
            with daemon:
                min_reply_count = len(codes) + 20
                wait_until(lambda: len(codes) > min_reply_count)  # noqa: B023
                assert daemon.stop() == 0
        with daemon:
            assert sender.is_alive()
            stop_event.set()
            sender.join()
    assert set(codes) == {250}
    assert len(next_hop.messages) == len(codes)


def expand_system_calls(entries):
    names = set()
    for entry in entries:
        if entry.startswith("@"):
            lines = run_systemd_analyze("syscall-filter", entry).stdout.splitlines()[1:]
            names |= expand_system_calls(line.strip() for line in lines if "#" not in line)
        else:
            names.add(entry)
    return names


def list_allowed_system_calls():
    allowed = set()
    for line in get_unit_values("SystemCallFilter"):
        listed = expand_system_calls(line.lstrip("~").split())
        allowed = allowed - listed if line.startswith("~") else allowed | listed
    return allowed


def build_sandbox_command(mechanism, allowed):
    return [sys.executable, ROOT / "tests/system/sandbox.py", mechanism, ",".join(allowed)]


@pytest.mark.parametrize("mechanism", ["kernel", "seccomp"])
@pytest.mark.parametrize(
    "statement", ["mmap.mmap(-1, 4096, prot=mmap.PROT_WRITE | mmap.PROT_EXEC)", "os.chroot('/')"]
)
def test_sandbox_denies_what_the_unit_denies(mechanism, statement):
    command = build_sandbox_command(mechanism, list_allowed_system_calls())
    command += [sys.executable, "-c", f"import mmap, os; print('started'); {statement}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "started\n"
    assert "PermissionError" in result.stderr


@pytest.mark.parametrize("mechanism", ["kernel", "seccomp"])
def test_daemon_runs_under_the_unit_restrictions(harness, tmp_path, mechanism):
    assert get_unit_values("MemoryDenyWriteExecute") == ["yes"]
    allowed = list_allowed_system_calls()
    if os.geteuid() == 0:
        # SQLite calls fchown only as root, and the service does not run as root.
        allowed.add("fchown")
    sandbox = build_sandbox_command(mechanism, allowed)
    trace, state = tmp_path / "trace", mail.train_site(tmp_path)
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(
        next_hop,
        protocols=("smtp", "console"),
        trained=False,
        state=str(state),
        learning={"refit_after_corrections": 1},
        command=[require_program("strace"), "-fqqo", trace, *sandbox, *SPAMD],
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    )
    [supervisor] = list_children(daemon.process.pid)
    assert harness.connect_client(daemon).send(HAM + b"padding\r\n" * 100_000) == [250]
    assert harness.connect_client(daemon).send(SPAM) == [250]
    assert b"X-Spam-Class: spam" in next_hop.messages[-1].data
    run_spamd("learn", "--config", daemon.config, "spam", input=HAM.decode(), check=True)
    wait_until(lambda: daemon.get_metric("spamd_refits_total"), 60)
    run_spamd("console", "add", ACCOUNT, "--config", daemon.config, input=PASSWORD, check=True)
    console = HttpClient(daemon)
    assert console.log_in().status == 303
    assert console.post("/model/refit", {"confirmed": "yes"}).status == 303
    wait_until(lambda: "Published model" in console.get("/").text, 120)
    os.kill(supervisor, signal.SIGHUP)
    wait_until(lambda: "config reloaded" in daemon.log)
    os.kill(supervisor, signal.SIGTERM)
    assert daemon.process.wait(30) == 0

    calls = re.findall(r"(?m)^\d+ +(\w+)\((.*)", trace.read_text())
    # The first execve starts the sandbox launcher, and the second the daemon.
    calls = calls[[index for index, (name, _) in enumerate(calls) if name == "execve"][1] :]
    # A denied call whose EPERM the daemon ignores would not fail the run above.
    assert {name for name, _ in calls} - allowed == set()
    [families] = get_unit_values("RestrictAddressFamilies")
    modifying_calls = re.compile(r"(mkdir|rename|unlink|link|symlink|f?chmod)(at2?)?")
    for name, arguments in calls:
        if name in ("socket", "socketpair"):
            assert arguments.partition(",")[0] in families.split()
        if modifying_calls.fullmatch(name) or re.search(
            "O_WRONLY|O_RDWR|O_CREAT", arguments * ("open" in name)
        ):
            assert not re.search(r", 0[2-7]\d{3}\b", arguments)  # RestrictSUIDSGID
            for path in map(Path, re.findall(r'"(/[^"]*)"', arguments)):
                if name == "mkdir" and state.is_relative_to(path):
                    continue  # it exists already
                # O_TMPFILE opens the directory itself.
                private_tmp = {path, path.parent} & {Path(tempfile.gettempdir()), Path("/var/tmp")}
                assert path.is_relative_to(state) or private_tmp or path == Path(os.devnull), (
                    arguments
                )
