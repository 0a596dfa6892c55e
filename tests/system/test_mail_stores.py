"""`spamd train` on what a real Dovecot stores, by path and by IMAP."""

import contextlib
import os
import pty
import random
import re
import subprocess
from collections import Counter, defaultdict

import pytest

from spamd.filter import Filter
from spamd.sources.reader import SourceReader
from tests.support.daemon import SPAMD, run_spamd
from tests.support.mail_store import run_mail_store
from tests.support.samples import build_message

ANN = "ann@example.org"
SEEN = [rb"\Seen"]
JUNK_NAME_BY_USER = {
    ANN: "Junk",
    "bob@example.org": "Junk-E-Mail",
    "carol@example.org": "Spam",
    "dieter@example.net": "Unerwünscht",
    "erika@example.net": "Spamverdacht",
    "frank@example.net": "Unerwünscht",
}


def build_messages(label, count, start=0):
    return [build_message(label, index) for index in range(start, start + count)]


@pytest.fixture
def run(tmp_path):
    def run(*arguments, status=0):
        result = run_spamd(*arguments, "--state", tmp_path / "state", stdin=subprocess.DEVNULL)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result.stdout + result.stderr

    return run


@pytest.fixture
def mdbox():
    with run_mail_store("mdbox:~/mdbox") as store:
        store.append_messages(ANN, "INBOX", build_messages("ham", 4))
        store.append_messages(ANN, "Quarantäne", build_messages("spam", 3))
        yield store


@pytest.mark.parametrize(
    ("location", "compression"),
    [
        ("maildir:~/Maildir", "gz"),
        ("maildir:~/Maildir:LAYOUT=fs", "bz2"),
        ("maildir:~:LAYOUT=fs:INBOX=~/INBOX", "lz4"),
        ("maildir:~/Maildir:UTF-8", "zstd"),
    ],
)
def test_dovecot_maildirs_are_read_exactly(location, compression):
    ham, spam = build_message("ham", 1, "a long message\n" * 20_000), build_message("spam", 1)
    with run_mail_store(location, compression) as store:
        for mailbox, raw in [("INBOX", ham), ("Unerwünscht", spam), ("Entwürfe", ham)]:
            store.append_messages(ANN, mailbox, [raw])
        assert not any(path.read_bytes().startswith(b"From:") for path in store.root.rglob("*,*"))
        items = SourceReader().read_labelled([str(store.root)])
        assert [(item.account, item.label, item.content) for item in items] == [
            (ANN, "ham", ham),
            (ANN, "spam", spam),
        ]


def test_dovecot_mboxes_are_read():
    patch = "From 0123abcd Mon Sep 17 00:00:00 2001\nSubject: [PATCH] fix\n"
    with run_mail_store("mbox:~/mail") as store:
        store.append_messages(ANN, "INBOX", [build_message("ham", 1, patch)] * 2)
        store.append_messages(ANN, "Junk", build_messages("spam", 1))
        items = SourceReader().read_labelled([str(store.root)])
        assert [(item.account, item.label) for item in items] == [
            *[(ANN, "ham")] * 2,
            (ANN, "spam"),
        ]


@pytest.mark.parametrize("location", ["mdbox:~/mdbox", "sdbox:~/sdbox"])
def test_dbox_is_refused_by_path(run, location):
    with run_mail_store(location) as store:
        store.append_messages(ANN, "INBOX", build_messages("ham", 1))
        for source in (store.root, f"ham={store.root}"):
            assert re.search("dbox format.*imaps://", run("train", source, status=1))


def test_imap_skips_what_is_no_label_and_changes_no_flag(run, mdbox):
    flagged = [b"X-Spam-Class: spam\n" + raw for raw in build_messages("spam", 3, start=10)]
    mdbox.append_messages(ANN, "Quarantäne", flagged[:2])
    mdbox.append_messages(ANN, "Quarantäne", flagged[2:], SEEN)
    mdbox.append_messages(ANN, "INBOX", build_messages("ham", 1, start=10), [rb"\Deleted"])
    for mailbox in ("Gelöschte Elemente", "2026"):
        mdbox.append_messages(ANN, mailbox, build_messages("news", 1))

    def read_flags():
        command = ["doveadm", "-c", mdbox.config, "fetch", "-u", ANN, "uid flags", "all"]
        return subprocess.check_output(command)

    flags = read_flags()
    output = run("train", *mdbox.build_imap_arguments(ANN))
    assert "Samples: 8 added\n" in output
    assert "Skipped 2: unread, and filed into Junk by spamd itself" in output
    assert "mailbox Gelöschte Elemente, which is neither ham nor spam (trash)" in output
    assert "mailbox 2026, whose class is unknown" in output
    assert read_flags() == flags


def test_imap_records_correspondents_from_sent(run, mdbox):
    with mdbox.open_client(ANN) as client:
        if not client.folder_exists("Gesendet"):
            client.create_folder("Gesendet")
        client.append("Gesendet", b"To: a@remote.test, B <b@remote.test>\r\n\r\nHello\r\n")
    assert "Correspondents from Sent mailboxes: 2\n" in run(
        "train", *mdbox.build_imap_arguments(ANN)
    )


def test_imap_fetches_only_new_messages(run, mdbox):
    arguments = mdbox.build_imap_arguments(ANN)
    assert "Would learn 2 ham, 2 spam" in run(
        "train", "--dry-run", "--max-per-account", 2, "--max-age", 1, *arguments
    )
    run("train", *arguments, "ham=missing", status=1)
    run("train", *arguments, "ham=-", status=1)  # fails after the account was read
    assert "Samples: 7 added\n" in run("train", *arguments)
    assert "Samples: nothing changed\n" in run("train", *arguments)
    mdbox.append_messages(ANN, "INBOX", build_messages("ham", 2, start=10))
    assert "Samples: 2 added\n" in run("train", *arguments)
    with mdbox.open_client(ANN) as client:  # a new UIDVALIDITY
        client.delete_folder("Quarantäne")
    mdbox.append_messages(ANN, "Quarantäne", build_messages("spam", 1, start=10))
    assert "Samples: 1 added\n" in run("train", *arguments)
    assert "Samples: 7 already known\n" in run("train", "--refetch", *arguments)
    assert run("samples", "--source", arguments[0]).endswith("Samples: 10\n")
    assert "10 forgotten" in run("users", "erase", ANN)
    assert "Samples: 7 added\n" in run("train", *arguments)


def test_imap_errors_name_their_cause(run, mdbox):
    url, *options = mdbox.build_imap_arguments(ANN)
    assert "certificate verification failed" in run("train", url, *options[2:], status=1)
    by_address = url.replace("localhost", "127.0.0.1")
    assert "certificate verification failed" in run("train", by_address, *options, status=1)
    assert "use --password-file" in run("train", url, status=1)
    assert "without TLS" in run("train", url.replace("imaps", "imap"), status=1)
    output = run("train", url.replace(ANN, "ann:secret"), status=1)
    assert "must not hold a password" in output
    assert "secret" not in output
    mdbox.password_file.write_text("wröng\n")
    assert "login failed" in run("train", url, *options, status=1)


def test_imap_password_prompt(mdbox, tmp_path):
    arguments = ["train", "--state", tmp_path / "state", *mdbox.build_imap_arguments(ANN)[:3]]
    controller, terminal = pty.openpty()
    with subprocess.Popen(
        [*SPAMD, *arguments],
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert b"Password for imaps://ann@" in process.stderr.read1()
        while process.poll() is None:  # input is discarded until echo is off
            os.write(controller, b"secret\n")
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
        assert b"Samples: 7 added" in process.stdout.read()
    os.close(controller)
    os.close(terminal)


@pytest.fixture(scope="module")
def site_store(corpus):
    """Two domains and six users. 10% of the spam and 2% of the ham are misfiled.

    An earlier filter has tagged the subjects of the mail in Junk.
    """
    rng = random.Random(0)
    mailboxes = defaultdict(list)
    for label, misfiled_fraction in [("ham", 0.02), ("spam", 0.1)]:
        paths = sorted((corpus("spamassassin") / "random/train" / label).iterdir())
        misfiled = set(rng.sample(paths, round(misfiled_fraction * len(paths))))
        for path in paths:
            user = rng.choice(list(JUNK_NAME_BY_USER))
            raw = re.sub(rb"\AFrom .*\n", b"", path.read_bytes()).replace(b"\0", b"")
            if (label == "spam") == (path in misfiled):
                mailboxes[user, "INBOX"].append(raw)
            else:
                tag = b"***SPAM***" if user.endswith(".org") else b"[Verdacht]"
                raw = re.sub(rb"(?m)^Subject: ?", b"Subject: %s " % tag, raw, count=1)
                mailboxes[user, JUNK_NAME_BY_USER[user]].append(raw)
    with run_mail_store("maildir:~/Maildir") as store:
        for (user, mailbox), messages in mailboxes.items():
            store.append_messages(user, mailbox, messages, SEEN)
        yield store


@pytest.mark.parametrize("access", ["path", "imap"])
def test_one_command_trains_from_a_real_site(run, site_store, corpus, tmp_path, access):
    imap_arguments = site_store.build_imap_arguments(*JUNK_NAME_BY_USER)
    output = run("train", *([site_store.root] if access == "path" else imap_arguments))
    assert re.search(r"\(default; ham: 2,\d{3}, spam: 1,\d{3}\)", output)
    assert all(user in run("users", "list") for user in JUNK_NAME_BY_USER)
    mail_filter = Filter.load(tmp_path / "state")
    ham, spam = (
        Counter(mail_filter.check(path.read_bytes()).verdict for path in directory.iterdir())
        for directory in sorted((corpus("spamassassin") / "random/test").iterdir())
    )
    assert spam["spam"] >= 0.93 * spam.total(), (ham, spam)
    assert ham["spam"] <= 0.005 * ham.total(), (ham, spam)
