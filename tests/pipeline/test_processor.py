"""Actions, the log line and the metrics."""

import json
import re

from tests.support.mail import HAM, SPAM
from tests.support.processes import wait_until


def test_rejection_depends_on_class_and_probability(harness):
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(next_hop, actions={"reject": {"spam": 0.9}})
    client = harness.connect_client(daemon, "lmtp")
    assert client.send(SPAM, ["a@x", "b@x"]) + client.send(HAM) == [550, 550, 250]
    assert len(next_hop.messages) == 1
    assert daemon.get_metric("spamd_results_total", result="rejected") == 1


def test_the_starter_never_rejects(harness):
    daemon = harness.start_daemon(trained=False, actions={"reject": {"spam": 0.5, "ham": 0.5}})
    client = harness.connect_client(daemon)
    text = b"Subject: FREE money!!!\r\n\r\nClick here to claim your free viagra offer now!\r\n"
    assert client.send(text) + client.send(HAM) == [250, 250]
    assert all(re.search(rb"X-Spam-Model: .*starter", m) for m in daemon.read_delivered())
    assert daemon.get_metric("spamd_model_starter") == 1


def test_the_flag_is_opt_in_and_cannot_be_forged(harness):
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(next_hop)
    client = harness.connect_client(daemon)
    client.send(SPAM)
    daemon.reload(actions={"flag": True})
    client.send(b"X-Spam-Flag: NO\r\n" + SPAM)
    client.send(b"x-spam-flag: YES\r\n" + HAM)
    flags = [re.findall(rb"(?i)x-spam-flag: (\w+)", m.data) for m in next_hop.messages]
    assert flags == [[], [b"YES"], []]


UNSAFE_MESSAGE = b'Message-ID:\r\n <\x1b[2J"\xe2\x80\xa8class=ham>\r\n' + SPAM


def test_text_log_has_one_escaped_line_for_each_message(harness):
    daemon = harness.start_daemon()
    harness.connect_client(daemon).send(UNSAFE_MESSAGE)
    [line] = wait_until(lambda: re.findall(r".*door=.*", daemon.log))
    assert re.fullmatch(
        r'\S+Z info door=smtp result=accepted queue_id="" '
        r'message_id="<\\u001b\[2J\\"\\u2028class=ham>" class=spam probability=[\d.]+ '
        rf"model={daemon.model_id} size={len(UNSAFE_MESSAGE)} "
        r"scoring_us=\d+ next_hop_us=\d+ total_us=\d+",
        line,
    )


def test_json_log_has_one_object_for_each_message(harness):
    daemon = harness.start_daemon(log_format="json")
    client = harness.connect_client(daemon)
    client.send(UNSAFE_MESSAGE)
    client.send(b"A: 1\r\n\r\nMessage-ID: <in-the-body>\r\n")
    wait_until(lambda: daemon.log.count('"event": "message"') == 2)
    events = [json.loads(line) for line in daemon.log.splitlines() if line.startswith("{")]
    assert [e["message_id"] for e in events[-2:]] == ['<\x1b[2J"\u2028class=ham>', ""]


def test_metrics_are_summed_over_workers(harness):
    daemon = harness.start_daemon(harness.start_next_hop(), workers=2)
    for protocol, message, count in [("smtp", HAM, 30), ("lmtp", SPAM, 20)]:
        for _ in range(count):
            harness.connect_client(daemon, protocol).send(message, ["a@x", "b@x"])
    assert daemon.get_metric("spamd_messages_total") == 50
    assert daemon.get_metric("spamd_messages_total", door="smtp", class_="ham") == 30
    assert daemon.get_metric("spamd_next_hop_results_total", result="accepted") == 50
    for name in ("scoring_seconds", "transaction_seconds", "next_hop_seconds", "spam_probability"):
        assert daemon.get_metric(f"spamd_{name}_bucket", le="+Inf") == 50
    assert daemon.get_metric("spamd_spam_probability_bucket", le="0.5") == 30
    assert daemon.get_metric("spamd_message_size_bytes_sum") == 30 * len(HAM) + 20 * len(SPAM)
    assert (daemon.get("/healthz"), daemon.get("/readyz")) == ("ok\n", "ready\n")
