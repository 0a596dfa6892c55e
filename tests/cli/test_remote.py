"""learn and forget, run by a user who cannot write the state."""

import os
import subprocess
import sys

import pytest

from tests.support import samples
from tests.support.daemon import Daemon, run_spamd
from tests.support.processes import wait_until
from tests.support.requirements import require_root
from tests.support.servers import create_shared_directory

SPAMMY = samples.build_message("spam", 1).decode()

# The interpreter may lie where only root can read, so it loads all it needs before it gives up.
AS_NOBODY = """
import os, shutil, encodings.utf_8_sig, spamd.cli, spamd.cli.learn, spamd.cli.forget
os.setgroups([]); os.setgid(65534); os.setuid(65534)
spamd.cli.main()
"""


def run_as_nobody(*arguments):
    require_root("to act as another user")
    command = [sys.executable, "-c", AS_NOBODY, *arguments]
    done = subprocess.run(command, input=SPAMMY, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.fixture
def daemon():
    with create_shared_directory() as directory:
        daemon = Daemon(directory, learning={"user_daily_limit": 2})
        daemon.socket = directory / "http.sock"
        daemon.configure(http={"listen": [daemon.ports["http"], f"unix:{daemon.socket}"]})
        with daemon:
            yield daemon


def test_the_sockets_permissions_decide(daemon):
    learn, first = ("learn", "ham", "--user", "ann", "--config", daemon.config), daemon.model_id
    assert "cannot reach the daemon: Permission denied" in run_as_nobody(*learn)
    os.chown(daemon.socket, -1, 65534)
    assert run_as_nobody(*learn) == "Learned as ham: 1 added\n"
    assert "\tham\thttp\tann\t" in run_spamd("samples", "--config", daemon.config).stdout
    wait_until(lambda: daemon.model_id != first)
    assert run_as_nobody("forget", "--config", daemon.config) == "Samples: 1 forgotten\n"
    wait_until(lambda: daemon.model_id == first)


def test_an_inaccessible_state_directory_is_not_reported_as_empty(daemon):
    for command in ("samples", "history", "senders export", "users erase ann", "model list"):
        output = run_as_nobody(*command.split(), "--state", daemon.state)
        assert ".db: Permission denied; use sudo" in output, command


def test_with_no_socket_the_error_gives_the_cure(daemon):
    assert "to http.listen" in run_as_nobody("learn", "ham", "--state", daemon.state)


def test_a_refusal_says_how_far_it_got(daemon, tmp_path):
    (table := tmp_path / "texts.csv").write_text("first text\nsecond text\nthird text\n")
    done = run_spamd("learn", "spam", table, "--user", "ann", "--socket", daemon.socket)
    assert done.returncode == 1
    assert "may make 2 corrections" in done.stderr
    assert "(before that: 2 added)" in done.stderr
    assert "2 forgotten, 1 not in" in run_spamd("forget", table, "--socket", daemon.socket).stdout
