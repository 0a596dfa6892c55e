"""STARTTLS on the listeners and to the next hop, which is a second daemon."""

import re
import ssl

import pytest

from tests.support.client import split_verdict
from tests.support.daemon import Daemon, run_spamd
from tests.support.mail import HAM
from tests.support.processes import wait_until
from tests.support.servers import create_certificate, issue_from_private_ca


@pytest.fixture
def tls(tmp_path):
    return create_certificate(tmp_path)


def test_starttls_resets_the_session_and_discards_plaintext_commands(harness, tls, tmp_path):
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(next_hop, smtp={"tls": tls})
    for _ in ("first", "renewed"):
        client = harness.connect_client(daemon)
        assert "STARTTLS" in client.hello_reply
        client.play_transcript("C: MAIL FROM:<>\n S: 430\n C: STARTTLS\n C: EHLO injected\n S: 220")
        client.start_tls(ssl.create_default_context(cafile=tls["certificate"]))
        client.play_transcript("C: MAIL FROM:<>\n S: 503")
        assert "STARTTLS" not in client.send_command("EHLO x")
        assert client.send(HAM) == [250]
        client.play_transcript("C: STARTTLS\n S: 502\n C: QUIT\n S: 221")
        create_certificate(tmp_path)
    assert len(next_hop.messages) == 2


def test_a_failed_handshake_ends_only_that_session(harness, tls):
    daemon = harness.start_daemon(smtp={"tls": {**tls, "required": False}})
    client = harness.connect_client(daemon)
    client.play_transcript("C: STARTTLS\n S: 220\n C: this is not TLS at all")
    with client.socket.makefile("rb") as stream:
        assert re.fullmatch(rb"(?s)(\x15.{6})?", stream.read())  # EOF, after at most a TLS alert
    assert harness.connect_client(daemon).send(HAM) == [250]
    assert daemon.get_metric("spamd_errors_total", kind="internal") == 0
    assert daemon.get_metric("spamd_open_connections", door="smtp") == 1


@pytest.mark.parametrize("protocol", ["smtp", "lmtp"])
def test_large_mail_is_relayed_over_tls(harness, tls, protocol):
    next_hop = harness.start_next_hop()
    downstream = harness.start_daemon(next_hop, name="downstream", **{protocol: {"tls": tls}})
    url = f"{protocol}+tls://localhost:{downstream.ports[protocol]}"
    client = harness.connect_client(
        harness.start_daemon(next_hop=url, next_hop_ca=tls["certificate"])
    )
    messages = [HAM + b"padding\r\n" * 1_000_000, HAM]
    assert [client.send(message) for message in messages] == [[250]] * 2
    assert [split_verdict(m.data)[1] for m in next_hop.messages] == messages


@pytest.mark.parametrize("failure", ["self-signed", "mismatch", "STARTTLS", "in plaintext"])
def test_unverified_next_hop_gets_no_mail(harness, tls, failure):
    port, plaintext_server = (
        harness.start_daemon(name="downstream", smtp={"tls": tls}).ports["smtp"],
        harness.start_next_hop(),
    )
    plaintext_server.script = {
        "STARTTLS": "502 No" if failure == "STARTTLS" else "220 Go\r\n250 Injected"
    }
    address = {"self-signed": f"localhost:{port}", "mismatch": f"127.0.0.1:{port}"}
    upstream = harness.start_daemon(
        next_hop=f"smtp+tls://{address.get(failure, f'localhost:{plaintext_server.port}')}",
        next_hop_ca=None if failure == "self-signed" else tls["certificate"],
    )
    assert harness.connect_client(upstream).hello_reply.startswith("421")
    wait_until(lambda: failure in upstream.log)


def test_a_plain_private_ca_is_accepted_and_an_unknown_one_names_the_setting(harness, tmp_path):
    ca_file, tls = issue_from_private_ca(tmp_path)
    downstream = harness.start_daemon(name="downstream", smtp={"tls": tls})
    url = f"smtp+tls://localhost:{downstream.ports['smtp']}"
    assert harness.connect_client(
        harness.start_daemon(next_hop=url, next_hop_ca=str(ca_file))
    ).send(HAM) == [250]
    assert "next_hop_ca" in run_spamd("check", "--smtp", 0, "--next-hop", url).stdout


def test_unusable_tls_files_prevent_startup(tmp_path, tls):
    daemon = Daemon(tmp_path, lmtp={"tls": {"certificate": tls["key"]}})
    assert "lmtp.tls: " in run_spamd("serve", "--config", daemon.config).stderr


def test_stalled_handshake_times_out(harness, tls):
    daemon = harness.start_daemon(smtp={"tls": tls}, timeouts={"command": 0.5})
    harness.connect_client(daemon).play_transcript("C: STARTTLS\n S: 220")
    wait_until(lambda: daemon.get_metric("spamd_open_connections", door="smtp") == 0)
    assert daemon.get_metric("spamd_errors_total", kind="internal") == 0
