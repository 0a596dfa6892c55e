"""Users train the filter by moving mail, through real Dovecot and the shipped scripts."""

import json
import shutil
import subprocess

import pytest

from tests.support import mail
from tests.support.client import SmtpClient
from tests.support.daemon import run_spamd
from tests.support.learning_site import MAIL_GROUP, create_learning_site
from tests.support.processes import wait_until


@pytest.fixture
def site():
    with create_learning_site() as site:
        yield site


def build_spam(index):
    return (
        f"From: someone@lab.test\r\nTo: user@lab.test\r\nSubject: Your parcel {index} is held\r\n"
        f"Message-ID: <spam{index}@lab.test>\r\n\r\nCustoms are holding your parcel. Settle "
        "the outstanding shipping duty today, or the courier will return it to the depot.\r\n"
    ).encode()


def deliver_message(site, user, message):
    with SmtpClient(site.daemon.ports["lmtp"], lmtp=True) as client:
        assert client.send(message, [f"{user}@lab.test"]) == [250]


def move_last_message(site, source, destination):
    with site.dovecot.open_imap("ann") as imap:
        imap.create(destination)
        imap.select(source)
        assert imap.uid("MOVE", "*", destination)[0] == "OK"


def upload_to_junk(site, *messages):
    with site.dovecot.open_imap("ann") as imap:
        imap.create("Junk")
        for message in messages:
            assert imap.append("Junk", None, None, message)[0] == "OK"


def read_labels(site):
    """Wait for the queues to empty, and return the user, class and subject of each correction."""
    wait_until(lambda: not site.list_queued())
    result = run_spamd("samples", "--config", site.daemon.config, "--source", "http", "--json")
    assert result.returncode == 0, result.stderr
    rows = map(json.loads, result.stdout.splitlines())
    return [(row["user"], row["class"], row["subject"]) for row in rows]


def read_dovecot_log(site):
    return (site.dovecot.directory / "log").read_text()


def create_home(site):
    home = site.dovecot.directory / "mail/shared"
    home.mkdir()
    shutil.chown(home, "nobody")
    return home


def run_hook(site, class_name, message, prefix=(), **environment):
    """Run the hook as Dovecot does. Return its status; its errors go to the test's output."""
    command = [*prefix, site.hook, class_name]
    account = {"user": "nobody", "group": MAIL_GROUP, "extra_groups": []}
    return subprocess.run(command, input=message, env=environment, **account).returncode


def test_moves_change_later_filing_for_their_user_only(site):
    state = mail.train_site(site.daemon.directory)
    with site.run_daemon() as daemon:
        assert state.stat().st_mode & 0o007 == 0

        def get_correction_count(label):
            return daemon.get_metric("spamd_corrections_total", to=label)

        initial_model_id = daemon.model_id
        deliver_message(site, "ann", build_spam(1))
        move_last_message(site, "INBOX", "Junk")
        wait_until(
            lambda: get_correction_count("spam") == 1 and daemon.model_id != initial_model_id
        )
        for user, expected_counts in [("ann", [0, 2]), ("bob", [1, 0])]:
            deliver_message(site, user, build_spam(2))
            counts = [len(site.dovecot.read_messages(user, name)) for name in ("", "Junk")]
            assert counts == expected_counts

        move_last_message(site, "Junk", "Trash")
        deliver_message(site, "ann", mail.SPAM)
        move_last_message(site, "Junk", "INBOX")
        wait_until(lambda: get_correction_count("ham"))
        assert (get_correction_count("spam"), get_correction_count("ham")) == (1, 1)
        assert "ann@" not in daemon.get("/metrics")

        result = run_spamd("forget", "--state", state, "--user", "ann@lab.test")
        assert "2 forgotten" in result.stdout, result.stderr
    assert "Error" not in read_dovecot_log(site)


@pytest.mark.parametrize("is_trained", [False, True])
def test_archiving_teaches_ham_only_on_the_starter(site, is_trained):
    if is_trained:
        mail.train_site(site.daemon.directory)
    with site.run_daemon():
        deliver_message(site, "ann", mail.HAM)
        move_last_message(site, "INBOX", "Archive")
        expected = [] if is_trained else [("ann@lab.test", "ham")]
        assert [label[:2] for label in read_labels(site)] == expected


def test_moves_during_an_outage_are_learned_in_order(site):
    upload_to_junk(site, build_spam(1), build_spam(2))
    move_last_message(site, "Junk", "INBOX")
    queued = site.list_queued()
    assert [path.suffix for path in queued] == [".spam", ".spam", ".ham"]
    assert not any(path.stat().st_mode & 0o077 for path in (*queued, *queued[0].parents[:2]))
    wait_until(lambda: "is unavailable; retrying" in read_dovecot_log(site))
    with site.run_daemon():
        assert read_labels(site) == [
            ("ann@lab.test", "spam", "Your parcel 1 is held"),
            ("ann@lab.test", "ham", "Your parcel 2 is held"),
        ]
    assert "timed out" not in read_dovecot_log(site)


def test_queue_survives_a_killed_dovecot(site):
    upload_to_junk(site, build_spam(1))
    site.dovecot.__exit__()
    with site.run_daemon(), site.dovecot:
        assert len(site.list_queued()) == 1
        upload_to_junk(site, build_spam(2))
        assert len(read_labels(site)) == 2


def test_no_label_is_lost_when_the_daemon_is_killed(site):
    with site.run_daemon():
        upload_to_junk(site, *map(build_spam, range(20)))
    upload_to_junk(site, *map(build_spam, range(20, 25)))
    with site.run_daemon():
        subjects = [subject for *_, subject in read_labels(site)]
    assert subjects == [f"Your parcel {index} is held" for index in range(25)]


def test_rejected_label_is_logged_and_does_not_block_the_queue(site):
    with site.run_daemon(learning={"user_daily_limit": 1}, limits={"message_size": 100_000}):
        upload_to_junk(site, build_spam(0) + b"padding\r\n" * 300_000, build_spam(1), build_spam(2))
        assert read_labels(site) == [("ann@lab.test", "spam", "Your parcel 1 is held")]
    for cause in ("exceeds the limit", "learning.user_daily_limit"):
        wait_until(lambda cause=cause: cause in read_dovecot_log(site))


def test_user_names_stay_text_and_share_no_queue(site):
    home = create_home(site)
    users = [
        "../../x",
        "a&class=ham&user=b",
        "$(touch x) `id`;'\"",
        "@file",
        "-k %41 {a,b}",
        "é\nb",
    ]
    with site.run_daemon():
        for index, user in enumerate(users):
            assert run_hook(site, "spam", build_spam(index), USER=user, HOME=home) == 0
        assert set(read_labels(site)) == {
            (user, "spam", f"Your parcel {index} is held") for index, user in enumerate(users)
        }
    assert list(home.iterdir()) == [home / "spamd-queue"]
    assert len(list(home.glob("spamd-queue/*"))) == len(users)


@pytest.mark.parametrize(("class_name", "user"), [("spam", ""), ("../spam", "ann"), ("", "ann")])
def test_invalid_call_queues_nothing(site, class_name, user):
    home = create_home(site)
    assert run_hook(site, class_name, build_spam(1), USER=user, HOME=home) == 64
    assert list(home.iterdir()) == []


@pytest.mark.parametrize("environment", [{}, {"HOME": "/nonexistent"}])
def test_user_without_a_writable_home_posts_directly(site, environment):
    assert run_hook(site, "spam", build_spam(1), USER="ann", **environment) == 75
    with site.run_daemon():
        assert run_hook(site, "spam", build_spam(2), USER="ann", **environment) == 0
        assert read_labels(site) == [("ann", "spam", "Your parcel 2 is held")]


def test_failed_write_is_reported_and_queues_no_partial_message(site, capfd):
    message, prefix = build_spam(1) + b"padding\r\n" * 2000, ["/usr/bin/prlimit", "--fsize=4096"]
    assert run_hook(site, "spam", message, prefix, USER="ann", HOME=create_home(site)) == 75
    assert "not learned: cannot write" in capfd.readouterr().err
    assert site.list_queued() == []


def test_full_queue_is_reported(site):
    upload_to_junk(site, build_spam(1))
    [first] = site.list_queued()
    for index in range(999):
        first.with_name(f"9.{index}.spam").touch()
    upload_to_junk(site, build_spam(2))
    wait_until(lambda: "holds 1000 messages" in read_dovecot_log(site))
    assert (len(site.list_queued()), len(site.dovecot.read_messages("ann", "Junk"))) == (1000, 2)
