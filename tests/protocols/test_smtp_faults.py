"""Every failure gives the client a 4xx reply, and no message is sent twice."""

import resource
import sys
import time

import pytest

from tests.support.client import encode_data, split_verdict
from tests.support.mail import HAM, SPAM
from tests.support.processes import find_free_port, wait_until
from tests.support.smtp_server import DISCONNECT, STALL

SHORT_TIMEOUTS = {"next_hop": 0.3, "next_hop_data": 0.3}
FAULTS = {
    "disconnect": DISCONNECT,
    "stall": STALL,
    "malformed reply": "Segmentation fault",
    "421 reply": "421 4.3.0 Going down",
    "mixed codes": "250-Fine\r\n550 Not fine",
}


def build_failing_command(target):
    """Return a daemon command in which `target` raises on mail that contains "boom"."""
    module, owner, name = target.rsplit(".", 2)
    code = f"""
from {module} import {owner} as owner
from spamd.cli import main
original = owner.{name}
def raise_on_boom(self, *arguments):
    contents = [getattr(argument, "content", argument) for argument in arguments]
    if any(b"boom" in content for content in contents if isinstance(content, bytes)):
        raise ValueError("secret internals")
    return original(self, *arguments)
owner.{name} = raise_on_boom
main()
"""
    return [sys.executable, "-c", code]


def send_pipelined(client, recipient_count=1):
    """Send as a pipelining client does, and return all the codes."""
    client.write(b"MAIL FROM:<a@x>\r\n" + b"RCPT TO:<b@x>\r\n" * recipient_count + b"DATA\r\n")
    codes = [client.read_reply()[:3] for _ in range(recipient_count + 2)]
    if codes[-1] == "354":
        client.write(encode_data(HAM))
        codes += [client.read_reply()[:3] for _ in range(recipient_count)]
    return codes


@pytest.mark.parametrize("stage", ["CONNECT", "EHLO", "MAIL", "RCPT", "DATA", "."])
def test_next_hop_failure_defers_and_the_session_continues(harness, stage):
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(next_hop, timeouts=SHORT_TIMEOUTS)
    client = harness.connect_client(daemon, "lmtp")
    wrong_class_reply = "250 Ok" if stage in ("CONNECT", "DATA") else "354 Go on"
    for fault in (*FAULTS.values(), wrong_class_reply):
        next_hop.drop_connections()
        next_hop.messages.clear()
        next_hop.script = {stage: fault}
        expected = ["250"] * 3 + ["354"] + ["451"] * 2 if stage in ("DATA", ".") else ["451"] * 4
        assert send_pipelined(client, recipient_count=2) == expected, fault
        assert len(next_hop.messages) == (stage == ".")
    next_hop.script = {}
    assert client.send(SPAM, ["next@x"]) == [250]
    assert next_hop.messages[-1].recipients == [b"next@x"]
    assert daemon.get_metric("spamd_next_hop_results_total", result="failed") == 6
    assert daemon.get_metric("spamd_results_total", result="deferred") == 6


def test_next_hop_rejecting_the_connection_does_not_bounce_mail(harness):
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(next_hop)
    for stage in ("CONNECT", "EHLO"):
        next_hop.script = {stage: "554 5.7.1 Go away"}
        assert harness.connect_client(daemon).hello_reply.startswith("421")


def test_unreachable_next_hop_gives_421_until_its_extensions_are_known(harness):
    port = find_free_port()
    daemon = harness.start_daemon(next_hop=f"smtp://127.0.0.1:{port}")
    harness.connect_client(daemon, hello=False).play_transcript("C: EHLO x\n S: 421\n S: (closed)")
    with harness.start_next_hop(port=port):
        assert "DSN" in harness.connect_client(daemon).hello_reply
    client = harness.connect_client(daemon)
    assert "DSN" in client.hello_reply
    assert send_pipelined(client) == ["451"] * 3


def test_withdrawn_extension_defers(harness):
    next_hop = harness.start_next_hop()
    client = harness.connect_client(harness.start_daemon(next_hop))
    next_hop.extensions = ("PIPELINING",)
    next_hop.drop_connections()
    client.play_transcript("C: MAIL FROM:<a@x> SMTPUTF8\n S: 451\n C: EHLO x\n S: 250")
    assert client.send(HAM) == [250]


@pytest.mark.parametrize("stage", ["MAIL", "DATA", "."])
def test_next_hop_rejection_is_forwarded(harness, stage):
    next_hop = harness.start_next_hop()
    client = harness.connect_client(harness.start_daemon(next_hop))
    for code in ("450", "554"):
        next_hop.script = {stage: f"{code} No"}
        assert send_pipelined(client)[-1] == code


def test_lmtp_replies_before_a_disconnect_are_kept(harness):
    next_hop = harness.start_next_hop(lmtp=True)
    next_hop.script = {".b": DISCONNECT}
    assert harness.connect_client(harness.start_daemon(next_hop), "lmtp").send(
        HAM, ["a@x", "b@x", "c@x"]
    ) == [250, 451, 451]
    assert len(next_hop.messages) == 1


def test_early_reply_is_not_taken_as_acceptance(harness):
    next_hop = harness.start_next_hop()
    next_hop.script = {"DATA": "354 Go on\r\n250 Already fine"}
    assert harness.connect_client(harness.start_daemon(next_hop)).send(HAM) == [451]
    assert next_hop.messages == []


@pytest.mark.parametrize("extra_reply", ["250 Again", "421 Going down", "Segmentation fault"])
def test_acceptance_is_kept_whatever_follows_it(harness, extra_reply):
    next_hop = harness.start_next_hop()
    next_hop.script = {".": f"250 Queued\r\n{extra_reply}"}
    client = harness.connect_client(harness.start_daemon(next_hop))
    assert client.send(HAM) + client.send(SPAM) == [250, 250]
    assert len(next_hop.messages) == len(next_hop.connections) == 2


def test_exception_in_header_editing_defers_and_sends_no_final_dot(harness):
    next_hop = harness.start_next_hop()
    code = """
from spamd.cli import main
from spamd.message import header_edits
original = header_edits.generate_chunks
header_edits.generate_chunks = lambda *arguments: (
    1 // (b"boom" not in chunk) * chunk for chunk in original(*arguments)
)
main()
"""
    daemon = harness.start_daemon(next_hop, command=[sys.executable, "-c", code])
    client = harness.connect_client(daemon)
    assert client.send(HAM + b"padding\r\n" * 100_000 + b"boom\r\n") == [451]
    assert client.send(SPAM) == [250]
    assert [split_verdict(m.data)[1] for m in next_hop.messages] == [SPAM]
    assert daemon.get_metric("spamd_errors_total", kind="internal") == 1


@pytest.mark.parametrize("fault", FAULTS)
def test_stale_connection_is_replaced_transparently(harness, fault):
    next_hop = harness.start_next_hop()
    client = harness.connect_client(harness.start_daemon(next_hop, timeouts=SHORT_TIMEOUTS))
    assert client.send(HAM) == [250]
    pending_faults = [FAULTS[fault]]
    next_hop.script = {"MAIL": lambda: pending_faults and pending_faults.pop()}
    assert client.send(SPAM) == [250]
    assert [split_verdict(m.data)[0] for m in next_hop.messages] == ["ham", "spam"]


def test_next_hop_that_stops_reading_defers(harness):
    next_hop = harness.start_next_hop()
    next_hop.script = {
        "DATA": lambda: next_hop.connections[-1].sendall(b"354 Go\r\n") or time.sleep(5)
    }
    client = harness.connect_client(harness.start_daemon(next_hop, timeouts=SHORT_TIMEOUTS))
    assert client.send(HAM + b"padding\r\n" * 3_000_000) == [451]


def test_client_timeout_does_not_apply_to_a_slow_next_hop(harness):
    next_hop = harness.start_next_hop()
    next_hop.script = dict.fromkeys(["RCPT", "."], lambda: time.sleep(0.8))
    assert harness.connect_client(harness.start_daemon(next_hop, timeouts={"command": 0.5})).send(
        HAM
    ) == [250]


def test_scoring_error_delivers_unscored_or_defers(harness):
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(
        next_hop, command=build_failing_command("spamd.pipeline.scorer.Scorer._find_users")
    )
    client = harness.connect_client(daemon, "lmtp")
    assert client.send(b"X-Spam-Class: ham\r\nX-Spam-Model: x\r\n\r\nboom\r\n") == [250]
    assert next_hop.messages[0].data == b"X-Spam-Class: unscored\r\n\r\nboom\r\n"
    daemon.reload(actions={"unscored": "defer"})
    assert client.send(b"boom\r\n", ["a@x", "b@x"]) == [451, 451]
    assert daemon.get_metric("spamd_messages_total", class_="unscored") == 2
    assert daemon.get_metric("spamd_errors_total", kind="scoring") == 2
    assert "scoring error: ValueError" in daemon.log
    assert "secret" not in daemon.log


def test_pipeline_exception_defers_and_resets_the_envelope(harness):
    next_hop = harness.start_next_hop()
    client = harness.connect_client(
        harness.start_daemon(
            next_hop,
            command=build_failing_command("spamd.pipeline.recorder.Recorder.record_scoring"),
        ),
        "lmtp",
    )
    client.start_data(["a@x", "b@x"])
    client.write(encode_data(b"boom\r\n"))
    assert {client.read_reply(), client.read_reply()} == {
        "451 4.3.0 The filter failed, try again later"
    }
    assert client.send(HAM, ["c@x"]) == [250]
    assert [m.recipients for m in next_hop.messages] == [[b"c@x"]]


def test_exception_while_reading_closes_with_421(harness):
    next_hop = harness.start_next_hop()
    client = harness.connect_client(
        harness.start_daemon(
            next_hop, command=build_failing_command("spamd.pipeline.spool.Spool.write")
        )
    )
    assert client.send(b"boom\r\n") == [421]
    assert next_hop.messages == []


def test_spool_write_failure_gives_452(harness):
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(next_hop)
    resource.prlimit(daemon.workers[0], resource.RLIMIT_FSIZE, (10**6, 10**6))
    client = harness.connect_client(daemon, "lmtp")
    assert client.send(HAM + b"padding\r\n" * 300_000, ["a@x", "b@x"]) == [452, 452]
    assert client.send(HAM) == [250]
    assert len(next_hop.messages) == 1
    wait_until(lambda: "error=spool" in daemon.log)


def test_session_makes_no_dns_lookup_and_logs_no_content(harness):
    code = "import socket, spamd.cli; socket.getfqdn = None; spamd.cli.main()"
    daemon = harness.start_daemon(harness.start_next_hop(), command=[sys.executable, "-c", code])
    client = harness.connect_client(daemon)
    client.play_transcript("C: private words\n S: 500")
    assert client.send(b"Subject: private\r\n\r\nprivate\r\n", ["private@x"]) == [250]
    daemon.stop()
    assert "private" not in daemon.log.replace(str(daemon.directory), "").lower()
