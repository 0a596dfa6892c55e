"""Personal verdicts through real Postfix, Dovecot and Exim."""

import re

import pytest

from tests.support.client import SmtpClient
from tests.support.dovecot import Dovecot
from tests.support.mail import HAM, SPAM
from tests.support.personal_site import create_personal_site
from tests.support.postfix import Postfix
from tests.support.processes import wait_until
from tests.support.servers import create_shared_directory
from tests.system.test_exim import start_exim


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return str(create_personal_site(tmp_path_factory.mktemp("personal")))


def test_each_mailbox_gets_its_own_verdict_once(harness, state):
    directory = harness.enter(create_shared_directory())
    aliases = directory / "virtual"
    aliases.write_text(
        "team@lab.test ann@lab.test, cat@lab.test\ncat@lab.test cat@lab.test, amy@lab.test\n"
    )
    dovecot = harness.enter(Dovecot(directory))
    daemon = harness.start_daemon(
        trained=False,
        state=state,
        next_hop=f"lmtp://127.0.0.1:{dovecot.port}",
        users={"aliases": str(aliases), "domains": ["lab.test"]},
    )
    ports, main = {10124: daemon.ports["lmtp"]}, f"virtual_alias_maps = texthash:{aliases}"
    postfix = harness.enter(Postfix(directory, "delivery-lmtp", ports, dovecot.port, main))
    with SmtpClient(postfix.port) as client:
        assert client.send(SPAM, ["team@lab.test", "full@lab.test", "bob@lab.test"]) == [250]
    wait_until(lambda: postfix.log.count("status=") == 5)
    assert re.findall(r"to=<(\w+)@.*status=deferred", postfix.log) == ["full"]
    assert {
        user: [len(dovecot.read_messages(user, mailbox)) for mailbox in ("", "Junk")]
        for user in ("ann", "amy", "bob", "cat")
    } == {"ann": [1, 0], "amy": [1, 0], "bob": [0, 1], "cat": [0, 1]}


def test_exim_applies_a_sole_recipients_corrections(harness, state):
    daemon = harness.start_daemon(protocols=["spamc"], trained=False, state=state)
    with start_exim(daemon.ports["spamc"]) as (port, read_headers), SmtpClient(port) as client:
        for recipients, expected in [
            (["Bob+x@lab.test"], ["spam", "correction"]),
            (["bob@lab.test", "cat@lab.test"], ["ham"]),
            (['"a:b/c"@lab.test'], ["ham"]),
        ]:
            client.start_data(recipients)
            client.write(b"X-Spam-Reason: forged\r\n" + HAM)
            headers = "\n".join(read_headers(client.send_command(".").partition("id=")[2]))
            assert re.findall(r"X-Spam-(?:Class|Reason): (\w+)", headers) == expected
            assert "X-ACL-Warn" not in headers
