"""The shipped ACL, in real Exim."""

import contextlib
import re
import subprocess

import pytest

from tests.support.client import SmtpClient
from tests.support.mail import HAM, SPAM
from tests.support.processes import find_free_port, is_listening, kill_group, wait_until
from tests.support.requirements import require_program, require_root
from tests.support.servers import SNIPPETS, create_shared_directory


@contextlib.contextmanager
def start_exim(spamd_port):
    """Yield its port, and a function that returns the headers of its queued messages."""
    require_root("to start Exim")
    port = find_free_port()
    with create_shared_directory() as directory:
        (directory / "exim.conf").write_text(f"""
primary_hostname = mx.lab.test
exim_user = nobody
exim_group = nogroup
spool_directory = {directory}/spool
log_file_path = {directory}/spool/%slog
keep_environment =
local_interfaces = 127.0.0.1.{port}
tls_advertise_hosts =
queue_only
spamd_address = 127.0.0.1 {spamd_port}
acl_smtp_rcpt = accept
acl_smtp_data = data
begin acl
data:
{(SNIPPETS / "exim/acl_check_data").read_text()}
  accept
""")
        command = [
            require_program("exim4"),
            "-C",
            directory / "exim.conf",
            "-bdf",
            "-oP",
            directory / "pid",
        ]
        process = subprocess.Popen(command, start_new_session=True)

        def read_headers(queue_id):
            spooled = (directory / f"spool/input/{queue_id}-H").read_text()
            return re.findall(r"(?m)^\d{3}[^*] (.*)", spooled)  # "*" marks a removed header

        try:
            wait_until(lambda: is_listening(port))
            yield port, read_headers
        finally:
            kill_group(process)


@pytest.mark.parametrize(
    ("message", "verdict"), [(HAM, "ham"), (SPAM, "spam")], ids=["ham", "spam"]
)
def test_spam_condition_adds_headers_and_defers_when_spamd_is_down(harness, message, verdict):
    daemon = harness.start_daemon(protocols=["spamc"])
    with start_exim(daemon.ports["spamc"]) as (port, read_headers), SmtpClient(port) as client:
        client.start_data()
        client.write(b"x-spam-class : forged\r\n" + message)
        first, *rest, last = read_headers(client.send_command(".").partition("id=")[2])
        assert first == f"X-Spam-Class: {verdict}"
        assert (float(last.removeprefix("X-Spam-Score:")) >= 5) == (verdict == "spam")
        assert "forged" not in str(rest)
        daemon.stop()
        assert client.send(message) == [451]
