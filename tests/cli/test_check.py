import re
import socket

import pytest

from tests.support import mail
from tests.support.daemon import Daemon, run_spamd
from tests.support.processes import find_free_port, wait_until


def run_check(daemon):
    result = run_spamd("check", "--config", daemon.config)
    assert "Traceback" not in result.stderr
    return result.returncode, re.findall(
        r"(?m)^(?:warning|error).*", result.stdout
    ) or result.stderr


def test_valid_installation_passes_whether_running_or_stopped(harness, tmp_path):
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(next_hop, trained=False, state=str(mail.train_site(tmp_path)))
    wait_until(lambda: daemon.get_metric("spamd_learning_ok"))
    assert run_check(daemon) == (0, "")
    daemon.stop()
    assert run_check(daemon) == (0, "")
    assert {command[:4] for command in next_hop.commands} == {b"EHLO", b"QUIT"}


def test_untrained_installation_gets_a_warning_and_no_file_is_created(tmp_path):
    status, [finding] = run_check(Daemon(tmp_path))
    assert status == 0
    assert re.match(r"warning +samples +none.*spamd train", finding)
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]


def test_all_errors_are_reported_in_one_run(tmp_path):
    daemon = Daemon(tmp_path, next_hop=f"smtp://127.0.0.1:{find_free_port()}", spool="missing")
    daemon.state.mkdir()
    (daemon.state / "current.model").write_text("invalid")
    with socket.create_server(("127.0.0.1", daemon.ports["lmtp"])):
        status, findings = run_check(daemon)
    assert status == 1
    patterns = [
        r"state +spool: cannot write in .*; make it writable",
        r"model +.*current.model.*; `spamd serve` restores it",
        r"samples",
        r"listeners +lmtp: .*already in use; stop the program",
        r"next hop +smtp://.*Connection refused; start it",
    ]
    for pattern, finding in zip(patterns, findings, strict=True):
        assert re.search(pattern, finding)


def test_config_errors_are_reported(tmp_path):
    assert 'did you mean "workers"' in run_check(Daemon(tmp_path, wrokers=1))[1]
    status, findings = run_check(Daemon(tmp_path, actions={"reject": {"spma": 0.9}}))
    assert status == 1
    assert "no class 'spma'; expected one of ham, spam" in findings[0]


@pytest.mark.parametrize("command", ["classify {}", "train ham={}", "model import {}"])
@pytest.mark.parametrize("exists", [False, True])
def test_errors_do_not_print_the_control_characters_of_a_file_name(tmp_path, command, exists):
    path = tmp_path / "a\x1b[2Jb"
    if exists:
        path.write_bytes(bytes(99))
    result = run_spamd(*command.format(path).split(), "--state", tmp_path / "state")
    assert result.returncode == 1
    assert "a\N{REPLACEMENT CHARACTER}[2Jb" in result.stderr
