"""The history of a running daemon, and the commands that use it."""

import contextlib
import json
import os
import signal
import sqlite3

import pytest

from tests.support import mail, postgres
from tests.support.daemon import run_spamd
from tests.support.processes import list_children, wait_until
from tests.support.protocols import (
    build_milter_message,
    build_milter_options,
    build_packet,
    exchange_milter,
    send_http_request,
)

ENABLED = {"enabled": True}


def run_command(daemon, *arguments, **options):
    result = run_spamd(*arguments, "--config", daemon.config, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def read_rows(daemon, *options):
    return list(map(json.loads, run_command(daemon, "history", "--json", *options).splitlines()))


def wait_for_records(daemon, count, outcome="written"):
    name = f"spamd_records_{outcome}_total"
    wait_until(lambda: daemon.get_metric(name, kind="history") >= count)


def test_nothing_is_recorded_until_a_reload_enables_it(harness):
    daemon = harness.start_daemon()
    harness.connect_client(daemon).send(mail.HAM)
    assert "history.enabled" in run_spamd("history", "--config", daemon.config).stderr
    assert not (daemon.state / "history.db").exists()
    daemon.reload(history={"enabled": True, "keep_text_days": 0})
    harness.connect_client(daemon).send(mail.SPAM)
    assert daemon.stop() == 0  # the writer stores what is queued before it exits
    assert [(row["class"], row["has_text"]) for row in read_rows(daemon)] == [("spam", False)]
    assert mail.SPAM[-60:] not in (daemon.state / "history.db").read_bytes()
    assert (daemon.state / "history.db").stat().st_mode & 0o777 == 0o660


def test_shutdown_stores_the_queue_while_no_writer_is_running(harness):
    daemon = harness.start_daemon(history=ENABLED)
    client = harness.connect_client(daemon)
    writer_pid = list_children(daemon.process.pid)[1]
    os.kill(writer_pid, signal.SIGSTOP)
    client.send(mail.SPAM)
    daemon.process.terminate()
    wait_until(lambda: "stopping" in daemon.log)  # so that it is not restarted
    os.kill(writer_pid, signal.SIGKILL)
    assert daemon.process.wait(30) == 0
    assert [row["class"] for row in read_rows(daemon)] == ["spam"]


def test_row_can_be_found_explained_learned_and_erased(harness, config):
    next_hop = harness.start_next_hop(lmtp=True)
    next_hop.script[".full@lab.test"] = "452 4.2.2 Over quota"
    daemon = harness.start_daemon(next_hop, history=ENABLED, store=config.store)
    client = harness.connect_client(daemon, "lmtp")
    assert client.send(mail.SPAM, ["bob@lab.test", "full@lab.test"]) == [250, 452]
    wait_for_records(daemon, 1)
    full, bob = read_rows(daemon, "--sender", "someone@lab.test", "--since", "1h")
    assert (bob["class"], bob["result"], full["result"]) == ("spam", "accepted", "deferred")
    assert "model of that time." in run_command(daemon, "explain", "--id", bob["id"])

    output = run_command(daemon, "learn", "ham", "--id", bob["id"], "--user", "bob@lab.test")
    assert output == "Learned as ham: 1 added\n"
    wait_until(lambda: daemon.model_id != bob["model"])
    assert "Corrected to ham by bob@lab.test" in run_command(daemon, "history")
    explanation = json.loads(run_command(daemon, "explain", "--json", "--id", bob["id"]))
    assert explanation["recorded"]["class"] == "spam"
    assert explanation["original_model"] == (explanation["model"] == bob["model"])

    client.send(mail.SPAM, ["bob@lab.test", "eve@lab.test"])
    wait_for_records(daemon, 2)
    found = [(x["recipient"], x["class"], x["reason"]) for x in read_rows(daemon, "--limit", "2")]
    assert found == [("eve@lab.test", "spam", "model"), ("bob@lab.test", "ham", "correction")]
    assert "history rows deleted: 2" in run_command(daemon, "users", "erase", "bob@lab.test")
    assert [row["recipient"] for row in read_rows(daemon)] == ["eve@lab.test", "full@lab.test"]
    result = run_spamd("learn", "ham", "--id", bob["id"], "--config", daemon.config)
    assert (result.returncode, "has no row" in result.stderr) == (1, True)


def test_milter_http_and_large_messages_are_recorded(harness):
    daemon = harness.start_daemon(protocols=["smtp", "milter"], history=ENABLED)
    envelope = build_packet(b"D", b"M{auth_authen}\0ann\0") + build_packet(b"M", b"<>\0")
    envelope += build_packet(b"R", b"<b\xff@lab.test>\0")
    message = mail.SPAM.replace(b"Subject: ", b"Subject: \x1b[2J")
    exchange_milter(
        daemon.ports["milter"], build_milter_options() + envelope + build_milter_message(message)
    )
    send_http_request(daemon.ports["http"], "POST", "/v1/classify", {"text": "cheap pills"})
    harness.connect_client(daemon).send(mail.HAM + b"more lunch\r\n" * 100_000)
    wait_for_records(daemon, 3)
    rows = read_rows(daemon)
    assert [(row["door"], row["sender"], row["recipient"]) for row in rows] == [
        ("smtp", "from@lab.test", "to@lab.test"),
        ("http", None, ""),
        ("milter", "", "b\\udcff@lab.test"),
    ]
    assert read_rows(daemon, "--queue-id", "4F2A1C", "--login", "ann", "--sender", "<>") == rows[2:]
    assert "\x1b" not in run_command(daemon, "history", "--class", "spam")
    id_options = [text for row in rows for text in ("--id", row["id"])]
    assert run_command(daemon, "learn", "spam", *id_options) == "Learned as spam: 3 added\n"


def test_legacy_charsets_are_decoded_and_attachments_are_not_stored(harness):
    daemon = harness.start_daemon(history=ENABLED)
    client = harness.connect_client(daemon)
    client.send("Subject: Un café très réputé\r\n\r\nText\r\n".encode("cp1252"))
    client.send(
        b"Subject: Report\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\n"
        b"See it\r\n--b\r\nContent-Type: image/png\r\n\r\nATTACHMENTBYTES\r\n--b--\r\n"
    )
    wait_for_records(daemon, 2)
    assert [row["subject"] for row in read_rows(daemon)] == ["Report", "Un café très réputé"]
    stored = (daemon.state / "history.db").read_bytes()
    assert b"See it" in stored
    assert b"ATTACHMENTBYTES" not in stored


def test_locked_database_and_killed_writer_do_not_affect_mail(harness):
    daemon = harness.start_daemon(history=ENABLED)
    client, message = harness.connect_client(daemon), mail.HAM + b"lunch menu\r\n" * 20_000
    client.send(mail.HAM)
    wait_for_records(daemon, 1)
    with contextlib.closing(sqlite3.connect(daemon.state / "history.db")) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        assert {client.send(message)[0] for _ in range(250)} == {250}
        run_command(daemon, "learn", "spam", input=mail.SPAM.decode())
        dropped_count = daemon.get_metric("spamd_records_dropped_total")  # after the last batch
        assert dropped_count > 0
    wait_for_records(daemon, 251 - dropped_count)
    os.kill(list_children(daemon.process.pid)[1], signal.SIGKILL)
    assert client.send(mail.SPAM) == [250]
    wait_for_records(daemon, 252 - dropped_count)
    assert len(read_rows(daemon)) == 252 - dropped_count
    assert daemon.get_metric("spamd_process_restarts_total", process="writer") == 1


@pytest.fixture
def server():
    """One of its own, since the test stops it."""
    with postgres.run_server() as server:
        yield server


def test_hosts_share_one_history_that_survives_an_outage(harness, server):
    url = server.create_database()
    hosts = [harness.start_daemon(name=name, store=url, history=ENABLED) for name in "ab"]
    clients = list(map(harness.connect_client, hosts))
    for client in clients:
        client.send(mail.HAM)
    for host in hosts:
        wait_for_records(host, 1)
    server.stop()
    assert clients[0].send(mail.HAM) == [250]
    wait_for_records(hosts[0], 1, "dropped")
    assert hosts[0].get_metric("spamd_writer_ok", kind="history") == 0
    server.start()
    clients[0].send(mail.SPAM)
    wait_for_records(hosts[0], 2)
    wait_until(lambda: hosts[0].get_metric("spamd_writer_ok", kind="history") == 1)
    assert [row["class"] for row in read_rows(hosts[1])] == ["spam", "ham", "ham"]
