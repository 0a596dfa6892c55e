"""train, learn, forget, samples and model, as they are typed."""

import json
import os
import pty
import subprocess

import pytest

from spamd.filter import Filter
from tests.support import samples
from tests.support.daemon import SPAMD, run_spamd

SPAMMY = samples.build_message("spam", 9000, "from the quilting circle\n")


@pytest.fixture
def run(tmp_path):
    def run(*arguments, status=0, state="state", **options):
        done = run_spamd(*arguments, "--state", state, cwd=tmp_path, **options)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    samples.write_class_directories(tmp_path / "mail", 30)
    return run


@pytest.fixture
def served(tmp_path):
    return lambda state="state": Filter.load(tmp_path / state)


def test_train_says_what_it_did(run, served, tmp_path):
    (tmp_path / "mail/ham/empty").touch()
    first = run("train", "mail")
    assert "Samples: 60 added\n" in first
    assert "Skipped 1: empty" in first
    assert f"Published model {served().model.id} (default; ham: 30, spam: 30)" in first
    samples.write_class_directories(tmp_path / "mail", 31)
    second = run("train", "ham=mail/spam/0", "mail/../mail")
    assert "2 added, 2 relabelled, 59 already known" in second
    assert "this model" in second
    assert "last model" in second


def test_train_needs_samples(run):
    assert "no samples yet" in run("train", status=1)
    assert "missing: No such file" in run("train", "ham=mail/ham", "spam=missing", status=1)
    assert run("samples") == "Samples: 0\n"


def test_train_draws_a_bar_on_a_terminal(run, tmp_path):
    ours, theirs = pty.openpty()
    command = [*SPAMD, "train", "--state", "state", "mail"]
    subprocess.run(command, cwd=tmp_path, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    assert b"Reading" in os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)


def test_learn_and_forget_publish_before_they_return(run, served):
    run("train", "mail")
    before = served().check(SPAMMY).scores
    assert run("learn", "Ham", input=SPAMMY.decode()) == "Learned as ham: 1 added\n"
    assert served().check(SPAMMY).verdict == "ham"
    assert "no class 'hma'" in run("learn", "hma", input=SPAMMY.decode(), status=1)
    assert "standard input holds no messages" in run("learn", "ham", input="", status=1)
    assert "1 forgotten" in run("forget", input=samples.add_delivery_headers(SPAMMY).decode())
    assert served().check(SPAMMY).scores == before


def test_a_bad_source_is_listed_and_forgotten(run, served, tmp_path):
    run("train", "mail")
    good = served().model.id
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/1").write_bytes(b"Subject: =?utf-8?q?=1B[2J=09win?=\n\nprize\n")
    run("train", "ham=bad")
    listing = run("samples", "--source", "bad", "--since", "1h")
    assert listing.endswith(f"\tham\ttrain\t-\t{tmp_path}/bad/1\t\ufffd[2J\ufffdwin\nSamples: 1\n")
    assert "cannot be empty" in run("forget", "--source", "", status=2)
    assert "expected a time" in run("forget", "--since", "01/02/2027", status=2)
    assert "1 forgotten" in run("forget", "--source", "bad")
    assert served().model.id == good


def test_a_users_corrections_are_forgotten_together(run):
    run("learn", "spam", "mail/spam", "--user", "ann")
    run("learn", "ham", "mail/ham/0", "--user", "bob")
    assert "30 forgotten" in run("forget", "--user", "ann")
    assert json.loads(run("samples", "--json"))["user"] == "bob"


def test_list_rollback_export_and_import(run, served):
    assert "no earlier model" in run("model", "rollback", status=1)
    run("train", "mail")
    good = served().model.id
    run("train", "ham=mail/spam/0")
    assert good in run("model", "rollback")
    assert served().model.id == good
    listed = [json.loads(line) for line in run("model", "list", "--json").splitlines()]
    assert [(each["id"] == good, each["held"]) for each in listed] == [(False, False), (True, True)]
    assert f"* {good}" in run("model", "list")

    run("model", "export", "good.model")
    run("model", "import", "good.model", state="other")
    assert served("other").model.id == good
    assert "mail/ham/0" in run("model", "import", "mail/ham/0", state="other", status=1)
    assert served("other").model.id == good


def test_show(run):
    assert "starter" in run("model", "show")
    run("train", "--preset", "bag-of-words", "mail")
    assert "spam (unwanted): 30 samples" in run("model", "show")
    shown = json.loads(run("model", "show", "--json", "--top", "40"))
    assert shown["preset"] == "bag-of-words"
    assert "casino" in dict(shown["top_tokens"]["spam"])


def test_users_are_listed_suspended_resumed_and_erased(run):
    run("train", "mail")
    run("learn", "ham", "--user", "Ann@Lab.test", input=SPAMMY.decode())
    assert "Disputed labels left out: 1" in run("train")
    assert json.loads(run("samples", "--disputed", "--json"))["user"] == "ann@lab.test"
    run("users", "suspend", "ann@lab.test")
    assert run("users", "list").endswith("1  ann@lab.test (suspended)\n")
    assert "suspended" in run("learn", "ham", "mail/ham/0", "--user", "ann@lab.test", status=1)
    run("users", "resume", "ann@lab.test")
    assert json.loads(run("users", "list", "--json"))["suspended"] is False
    assert "no user 'bob'" in run("users", "erase", "bob", status=1)
    assert "1 forgotten" in run("users", "erase", "ann@lab.test")
    assert run("users", "list", "--json") == ""


def test_confirm_makes_a_users_correction_apply_to_everyone(run, served):
    run("train", "mail")
    run("learn", "ham", "--user", "ann", input=SPAMMY.decode())
    assert served().check(SPAMMY).verdict == "spam"
    assert "select the labels" in run("confirm", status=2)
    assert "1 added" in run("confirm", "--user", "ann")
    assert served().check(SPAMMY).verdict == "ham"
    assert "by the administrator" in run("explain", "-", input=SPAMMY.decode())
    assert "1 forgotten" in run("forget", "-", "--user", "ann", input=SPAMMY.decode())
    assert served().check(SPAMMY).verdict == "ham"


def write_account(directory, start):
    for item in samples.build_items(15, start=start):
        mailbox = directory / (".Junk/cur" if item.label == "spam" else "cur")
        mailbox.mkdir(parents=True, exist_ok=True)
        (mailbox / item.name.rpartition("/")[2]).write_bytes(item.content)


def test_train_refuses_one_class_unless_forced(run):
    output = run("train", "ham=mail/ham", status=1)
    assert "leave only one class (ham). The sources hold 30 ham; the store holds no" in output
    assert "`spamd train --force ham=mail/ham --state state`" in output
    assert run("samples") == "Samples: 0\n"
    run("train", "--force", "ham=mail/ham")
    assert "ham: 30, spam: 30" in run("train", "spam=mail/spam")


@pytest.mark.parametrize(
    ("sources", "expected_error"),
    [
        (["ann=mail/ham", "bob=mail/spam"], "relabel 60 of the 60 stored samples into new classes"),
        (["ham=mail/spam", "news=mail/ham/0"], "drop the last unwanted class (spam)"),
    ],
)
def test_train_refuses_a_destructive_change_of_classes(run, served, sources, expected_error):
    run("train", "mail")
    listing, model_id = run("samples"), served().model.id
    assert expected_error in run("train", *sources, status=1)
    assert (run("samples"), served().model.id) == (listing, model_id)


def test_train_allows_a_new_class(run, tmp_path):
    run("train", "mail")
    samples.write_class_directories(tmp_path / "more", 40, ["news"])
    assert "40 added, 1 relabelled" in run("train", "news=more/news", "news=mail/ham/0")


def test_dry_run_lists_each_mailbox_and_stores_nothing(run, tmp_path):
    write_account(tmp_path / "vmail/lab.test/ann", 0)
    (tmp_path / "vmail/lab.test/ann/.Gesendet/cur").mkdir(parents=True)
    assert run("train", "--dry-run", "--max-per-account", "10", "vmail").splitlines()[:7] == [
        "ann@lab.test",
        "  Gesendet: skipped 1: mailbox Gesendet, which is neither ham nor spam (sent)",
        "  INBOX: 10 ham",
        "  INBOX: skipped 5: over the cap for each account (--max-per-account)",
        "  Junk: 10 spam",
        "  Junk: skipped 5: over the cap for each account (--max-per-account)",
        "Would learn 10 ham, 10 spam. Nothing was stored.",
    ]
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("earlier_sources", [[], ["mail"]])
def test_erase_finds_the_labels_from_an_account(run, tmp_path, earlier_sources):
    write_account(tmp_path / "vmail/Lab.test/Ann", 0)
    write_account(tmp_path / "vmail/Lab.test/bob", 15)
    if earlier_sources:
        run("train", *earlier_sources)
    assert "the newest 2,000 messages of each class" in run("train", "vmail")
    assert "30 forgotten" in run("users", "erase", "ann@lab.test")
    assert run("samples").endswith("Samples: 30\n")
    assert len(run("model", "list", "--json").splitlines()) == 1


def test_classify_reads_every_mailbox_of_an_account(run, tmp_path):
    write_account(tmp_path / "ann", 0)
    assert run("classify", "ann").count("ann/.Junk/cur/") == 15
    assert "Skipped 1: child mailbox .Junk" in run("learn", "ham", "ann")
