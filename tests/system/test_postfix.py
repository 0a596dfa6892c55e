"""The shipped snippets, between real Postfix and real Dovecot."""

import contextlib
import re
import types

import dkim
import pytest

from tests.support.client import SmtpClient, to_crlf
from tests.support.daemon import Daemon
from tests.support.dovecot import Dovecot
from tests.support.mail import HAM, SPAM
from tests.support.opendkim import generate_dkim_key
from tests.support.postfix import Postfix
from tests.support.processes import find_free_port, wait_until
from tests.support.servers import create_shared_directory

SIZE_LIMIT = 500_000


@pytest.fixture(
    scope="module",
    params=["milter", "after-queue", "before-queue", "delivery-lmtp", "delivery-smtp"],
)
def deployment(request, trained_model):
    setup = request.param
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(create_shared_directory())
        dovecot = stack.enter_context(Dovecot(directory))
        reinjection_port = find_free_port()
        next_hop = (
            f"lmtp://127.0.0.1:{dovecot.port}"
            if "delivery" in setup
            else f"smtp://:{reinjection_port}"
        )
        daemon = Daemon(
            directory / "spamd",
            ["smtp", "lmtp", "milter"],
            next_hop=next_hop,
            model_file=trained_model,
        )
        ports = {10124: daemon.ports["lmtp"], 10125: daemon.ports["smtp"], 10126: reinjection_port}
        ports[10127] = daemon.ports["milter"]
        stack.enter_context(daemon)
        main = f"message_size_limit = {SIZE_LIMIT}"
        postfix = stack.enter_context(Postfix(directory, setup, ports, dovecot.port, main))
        yield types.SimpleNamespace(setup=setup, dovecot=dovecot, daemon=daemon, postfix=postfix)


def submit_message(deployment, message, *users):
    with SmtpClient(deployment.postfix.port) as client:
        return client.send(message, [f"{user}@lab.test" for user in users])[0]


def wait_for_message(deployment, user, mailbox=""):
    try:
        [message] = wait_until(lambda: deployment.dovecot.read_messages(user, mailbox))
    except AssertionError:
        pytest.fail(deployment.postfix.log[-2000:])
    return to_crlf(message)


def test_sieve_ignores_a_forged_verdict_header(deployment):
    assert submit_message(deployment, b"X-Spam-Class: spam\r\n" + HAM, "one") == 250
    assert (
        submit_message(deployment, b"x-spam-class : ham\r\nX-Spam-Class:\r\n ham\r\n" + SPAM, "two")
        == 250
    )
    for user, mailbox, message, verdict in [
        ("one", "", HAM, b"ham"),
        ("two", "Junk", SPAM, b"spam"),
    ]:
        stored = wait_for_message(deployment, user, mailbox)
        assert stored.endswith(message)
        assert re.findall(rb"(?i)x-spam-class\s*:\s*(\w+)", stored) == [verdict]


@pytest.fixture(scope="module")
def dkim_key():
    return generate_dkim_key()


@pytest.mark.parametrize("canonicalization", ["simple", "relaxed"])
def test_dkim_signatures_still_verify(deployment, dkim_key, canonicalization):
    message = b"Cc:  odd \t spacing,\r\n\tfolded \r\n" + HAM
    message += b".\r\n..\r\ncaf\xe9 \t\r\n" + b"x" * 200_000 + b"\r\n\r\n"
    signature = dkim.sign(
        message,
        b"s",
        b"lab.test",
        dkim_key[0],
        canonicalize=(canonicalization.encode(),) * 2,
        include_headers=[b"from", b"subject", b"cc"],
    )
    assert submit_message(deployment, signature + message, canonicalization) == 250
    stored = wait_for_message(deployment, canonicalization)
    assert stored.endswith(signature + message)
    assert dkim.verify(stored, dnsfunc=lambda name, timeout: dkim_key[1])


def test_fifty_recipients_get_one_copy_each_though_one_is_full(deployment):
    users = [f"user{number}" for number in range(49)]
    assert submit_message(deployment, HAM, *users[:20], "full", *users[20:]) == 250
    wait_until(
        lambda: re.search(r"to=<full@lab.test>.*deferred.*452 4.2.2", deployment.postfix.log)
    )
    for user in users:
        assert wait_for_message(deployment, user).endswith(HAM)
    assert not re.search(r"to=<user.*status=(deferred|bounced)", deployment.postfix.log)
    deployment.postfix.run("postsuper", "-d", "ALL")


def test_a_null_sender_and_dsn_parameters(deployment):
    with SmtpClient(deployment.postfix.port) as client:
        client.play_transcript("""
            C: MAIL FROM:<> BODY=8BITMIME RET=HDRS ENVID=abc AUTH=<>
            C: RCPT TO:<dsn@lab.test> NOTIFY=NEVER ORCPT=rfc822;first@lab.test
            C: DATA
            S: 250
            S: 250
            S: 354
            C: Subject: meeting
            C: .
            S: 250
        """)
    assert wait_for_message(deployment, "dsn").startswith(b"Return-Path: <>")


@pytest.mark.parametrize("deployment", ["before-queue"], indirect=True)
def test_a_bare_cr_from_the_proxy_filter_makes_no_second_message(deployment):
    smuggled = b"\r.\r\nMAIL FROM:<>\r\nRCPT TO:<victim@lab.test>\r\nDATA\r\nhello\r\n"
    assert submit_message(deployment, HAM + b"a" + smuggled, "carrier") == 250
    assert wait_for_message(deployment, "carrier").endswith(smuggled[2:])
    assert "victim" not in deployment.postfix.log


def test_mail_is_deferred_while_spamd_is_down(deployment):
    filters_before_queue = deployment.setup in ("milter", "before-queue")
    deployment.daemon.stop()
    try:
        with SmtpClient(deployment.postfix.port) as client:
            if deployment.setup == "milter":
                code = int(client.send_command("MAIL FROM:<>")[:3])
            else:
                code = client.send(HAM, ["retried@lab.test"])[0]
        assert code == (451 if filters_before_queue else 250)
        if not filters_before_queue:
            wait_until(lambda: re.search(r"to=<retried.*status=deferred", deployment.postfix.log))
    finally:
        deployment.daemon.start()
    if filters_before_queue:
        assert submit_message(deployment, HAM, "retried") == 250
    deployment.postfix.run("postqueue", "-f")
    assert b"X-Spam-Class: ham" in wait_for_message(deployment, "retried")


@pytest.mark.parametrize("deployment", ["milter", "after-queue", "delivery-lmtp"], indirect=True)
def test_spamd_logs_the_queue_id(deployment):
    with SmtpClient(deployment.postfix.port) as client:
        client.start_data(["traced@lab.test"])
        queue_id = client.send_command(".").split()[-1]
    wait_until(lambda: f'queue_id="{queue_id}"' in deployment.daemon.log)
    assert wait_for_message(deployment, "traced")


@pytest.mark.parametrize("deployment", ["after-queue"], indirect=True)
def test_a_message_at_the_size_limit_does_not_bounce_for_our_headers(deployment):
    for margin in range(0, 5000, 50):
        message = HAM.ljust(SIZE_LIMIT - margin, b"x") + b"\r\n"
        if submit_message(deployment, message, "large") == 250:
            break
    assert wait_for_message(deployment, "large").endswith(message)


@pytest.mark.parametrize("deployment", ["after-queue", "before-queue"], indirect=True)
def test_notify_never_and_smtputf8_are_relayed(deployment):
    with SmtpClient(deployment.postfix.port) as client:
        client.play_transcript("""
            C: MAIL FROM:<jörg@lab.test> SMTPUTF8
            C: RCPT TO:<utf8@lab.test> NOTIFY=NEVER
            C: DATA
            S: 250
            S: 250
            S: 354
            C: .
            S: 250
        """)
    # Dovecot lacks SMTPUTF8, so delivery fails there; NOTIFY=NEVER must suppress the bounce.
    failure_pattern = rf"(\w+): to=<utf8@lab.test>, relay=\S+:{deployment.dovecot.port},.*5\.6\.7"
    queue_id = wait_until(lambda: re.search(failure_pattern, deployment.postfix.log))[1]
    wait_until(lambda: f"{queue_id}: removed" in deployment.postfix.log)
    assert f"{queue_id}: sender non-delivery notification" not in deployment.postfix.log


@pytest.mark.parametrize("deployment", ["milter", "before-queue"], indirect=True)
def test_one_session_with_a_reset_a_reject_and_a_delivery(deployment):
    deployment.daemon.reload(actions={"reject": {"spam": 0.9}, "flag": True})
    try:
        with SmtpClient(deployment.postfix.port) as client:
            client.play_transcript(
                "C: MAIL FROM:<>\n C: RCPT TO:<x@lab.test>\n C: RSET" + "\n S: 250" * 3
            )
            assert client.send(SPAM, ["session@lab.test"]) == [550]
            assert client.send(b"X-Spam-Flag: YES\r\n" * 3 + HAM, ["session@lab.test"]) == [250]
    finally:
        deployment.daemon.reload(actions={})
    stored = wait_for_message(deployment, "session")
    assert b"X-Spam-Flag" not in stored
    assert re.search(rb"\nX-Spam-Class: ham\r\nX-Spam-P.*\nX-Spam-M.*\nReceived: ", stored)
