"""The shipped Sieve scripts and their installer, on real Dovecot with a recording hook."""

import base64
import re
import shutil
import subprocess

import pytest

from tests.support.client import SmtpClient
from tests.support.dovecot import Dovecot
from tests.support.processes import find_free_port
from tests.support.servers import create_shared_directory

FEATURES = ("filing", "learning")


def build_message(label="ham", subject="test", model="3fa1c29e07b4"):
    return (
        f"X-Spam-Class: {label}\r\nX-Spam-Model: {model}\r\nSubject: {subject}\r\n\r\nBody.\r\n"
    ).encode()


STARTER_MESSAGE = build_message(model="3fa1c29e07b4 (starter)")


def encode_mailbox(name):
    """Return name as a quoted string in modified UTF-7 (RFC 3501 5.1.3)."""

    def encode_match(match):
        return f"&{base64.b64encode(match[0].encode('utf-16-be'), b'+,').decode().rstrip('=')}-"

    return f'"{re.sub(r"[^ -~]+", encode_match, name)}"'


class RecordingDovecot(Dovecot):
    """Runs a script that records the user and its arguments instead of spamd-learn."""

    def __init__(self, directory, features=FEATURES):
        super().__init__(directory, features)
        self._call_log = directory / "calls"
        self._call_log.touch()
        shutil.chown(self._call_log, "nobody")
        self.recorder = self.source_directory / "learn/spamd-learn"
        self.recorder.write_text(f'#!/bin/sh\ncat >/dev/null\necho "$USER $*" >>{self._call_log}\n')

    def pop_calls(self):
        calls = self._call_log.read_text().splitlines()
        self._call_log.write_text("")
        return calls

    def deliver_message(self, user, message, port=None):
        with SmtpClient(port or self.port, lmtp=True) as client:
            assert client.send(message, [f"{user}@lab.test"]) == [250]

    def count_messages(self, user, *mailboxes):
        return tuple(len(self.read_messages(user, mailbox)) for mailbox in mailboxes)

    def record_transfer(self, user, source, destination, command="MOVE", message=STARTER_MESSAGE):
        """Return the hook calls for one transfer, or for an APPEND if source is None."""
        with self.open_imap(user) as imap:
            for mailbox in filter(None, (source, destination)):
                imap.create(encode_mailbox(mailbox))
            self.pop_calls()
            mailbox = encode_mailbox(source or destination)
            assert imap.append(mailbox, None, None, message)[0] == "OK"
            if source:
                self.pop_calls()
                imap.select(mailbox)
                assert imap.uid(command, "*", encode_mailbox(destination))[0] == "OK"
            imap.select(encode_mailbox(destination))
            assert len(imap.search(None, "UNDELETED")[1][0].split()) == 1
        return self.pop_calls()

    def read_errors(self):
        return re.findall(r".*(?:Error|Fatal|Panic): .*", (self.directory / "log").read_text())


@pytest.fixture
def directory():
    with create_shared_directory() as path:
        yield path


@pytest.fixture(scope="module")
def shared_dovecot():
    with create_shared_directory() as path:
        server = RecordingDovecot(path)
        (server.directory / "conf.d/15-mailboxes.conf").write_text(
            "namespace inbox {\n mailbox Quarantine {\n special_use = \\Junk\n }\n"
            " mailbox Kept {\n special_use = \\Archive\n }\n}\n"
        )
        with server:
            yield server


@pytest.fixture
def dovecot(shared_dovecot):
    (shared_dovecot.directory / "log").write_text("")
    yield shared_dovecot
    assert shared_dovecot.read_errors() == []


@pytest.fixture
def user():
    return f"user{find_free_port()}"


@pytest.mark.parametrize("label", ["spam", "phishing", "junk"])
def test_unwanted_class_is_filed_into_subscribed_junk(dovecot, user, label):
    dovecot.deliver_message(user, build_message(label))
    assert dovecot.count_messages(user, "", "Junk") == (0, 1)
    with dovecot.open_imap(user) as imap:
        assert imap.lsub()[1][0].endswith(b" Junk")


@pytest.mark.parametrize("label", ["ham", "unsure", "unscored", "spam-reports"])
def test_other_class_stays_in_inbox(dovecot, user, label):
    dovecot.deliver_message(user, build_message(label))
    assert dovecot.count_messages(user, "", "Junk") == (1, 0)


def test_special_use_mailbox_is_preferred(dovecot, user):
    with dovecot.open_imap(user) as imap:
        imap.create("Quarantine")
    dovecot.deliver_message(user, build_message("spam"))
    assert dovecot.count_messages(user, "", "Junk", "Quarantine") == (0, 0, 1)


@pytest.mark.parametrize(
    ("action", "expected_counts"),
    [
        ('fileinto "INBOX";', (1, 0, 0)),
        ('fileinto "INBOX"; stop;', (1, 0, 0)),
        ('fileinto :create "Lists";', (0, 0, 1)),
        ("discard;", (0, 0, 0)),
        # In a script sequence, Pigeonhole defines keep as "run the next script".
        ("keep;", (0, 1, 0)),
        ("keep; stop;", (0, 1, 0)),
        ("stop;", (0, 1, 0)),
        ('fileinto :copy :create "Lists";', (0, 1, 1)),
    ],
)
def test_personal_script_precedence(dovecot, user, action, expected_counts):
    home = dovecot.directory / "mail" / user
    home.mkdir()
    shutil.chown(home, "nobody")
    (home / ".dovecot.sieve").write_text(f'require ["fileinto", "mailbox", "copy"]; {action}')
    dovecot.deliver_message(user, build_message("spam"))
    assert dovecot.count_messages(user, "", "Junk", "Lists") == expected_counts


@pytest.mark.parametrize(
    "mailbox",
    [
        *("Junk", "SPAM", "Junk E-mail", "INBOX.Junk", "INBOX.spam", "Quarantine"),
        *("Courrier indésirable", "Correo no deseado", "Спам", "迷惑メール", "垃圾邮件"),
    ],
)
def test_junk_mailbox_teaches_both_classes(dovecot, user, mailbox):
    for suffix, source, destination, label in [
        ("a", "INBOX", mailbox, "spam"),
        ("b", None, mailbox, "spam"),
        ("c", mailbox, "Inbox", "ham"),
    ]:
        calls = dovecot.record_transfer(user + suffix, source, destination)
        assert calls == [f"{user}{suffix}@lab.test {label}"]


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        *(("Junk", name) for name in ("Trash", "Papierkorb", "INBOX.Trash", "Archive", "Корзина")),
        *(("Junk", name) for name in ("Spam", "Quarantine")),
        *(("INBOX", name) for name in ("Spam reports", "Projects.Spam", "Mail", "Trash")),
        *((name, "INBOX") for name in ("Trash", "Spam reports", None)),
        *(("INBOX", name) for name in ("Archive.Spam", "Projects.Archive", "Trash.2026", "2026")),
        *((name, "Archive") for name in ("Trash", "Lists", None)),
        ("Archive", "INBOX"),
        (None, "Sent"),
    ],
)
def test_ambiguous_transfer_teaches_nothing(dovecot, user, source, destination):
    assert dovecot.record_transfer(user, source, destination) == []


@pytest.mark.parametrize(
    "mailbox",
    [
        *("Archive", "ARCHIVES", "INBOX.Archive", "Kept", "Архив", "アーカイブ"),
        *("Archives.2026", "INBOX.Archives.2026", "Archives.2026.2026-03"),
    ],
)
def test_archiving_teaches_ham_on_the_starter(dovecot, user, mailbox):
    assert dovecot.record_transfer(user, "INBOX", mailbox) == [f"{user}@lab.test ham"]


def test_year_under_special_use_archive_teaches_ham(dovecot, user):
    with dovecot.open_imap(user) as imap:
        imap.create("Kept")
    assert dovecot.record_transfer(user, "INBOX", "Kept.2026") == [f"{user}@lab.test ham"]


@pytest.mark.parametrize(
    ("message", "is_learned"),
    [
        (build_message("unsure"), True),
        (build_message("ham"), False),
        (build_message("spam"), False),
        (build_message("ham", subject="unsure (starter)"), False),
        (b"Subject: never scored\r\n\r\nBody.\r\n", False),
    ],
)
def test_archiving_teaches_a_trained_site_only_unsure_mail(dovecot, user, message, is_learned):
    calls = dovecot.record_transfer(user, "INBOX", "Archive", message=message)
    assert calls == [f"{user}@lab.test ham"] * is_learned


def test_copy_teaches_like_move(dovecot, user):
    calls = dovecot.record_transfer(user, "INBOX", "Junk", "COPY")
    assert calls == [f"{user}@lab.test spam"]


def test_failing_hook_does_not_affect_move(directory):
    server = RecordingDovecot(directory)
    server.recorder.write_text("#!/bin/sh\nexit 1\n")
    with server:
        assert server.record_transfer("ann", "INBOX", "Junk") == []


def test_namespace_prefix(directory):
    server = RecordingDovecot(directory)
    (server.directory / "conf.d/15-mailboxes.conf").write_text(
        "namespace inbox {\n prefix = INBOX.\n"
        " mailbox Junk {\n special_use = \\Junk\n auto = subscribe\n }\n}\n"
    )
    with server:
        server.deliver_message("ann", build_message("spam"))
        assert server.count_messages("ann", "", "Junk") == (0, 1)
        calls = server.record_transfer("bob", "INBOX.Junk", "INBOX")
        assert calls == ["bob@lab.test ham"]


def write_site_config(server, path, lmtp_port, protocol_filter):
    """Append to path a site's own value for every setting that the snippets use."""
    scripts = server.directory / "site"
    scripts.mkdir()
    shutil.chown(scripts, "nobody")
    shutil.copy(server.recorder, scripts / "site-hook")
    for name in ("before", "after", "after2"):
        (scripts / f"{name}.sieve").write_text(
            'require ["fileinto", "mailbox"];'
            f'if header :is "Subject" "{name}" {{ fileinto :create "{name}"; }}'
        )
    # Compiles only if the site's sieve_global_extensions is still in effect.
    (scripts / "imap.sieve").write_text(
        'require ["vnd.dovecot.pipe", "vnd.dovecot.debug", "copy"];pipe :copy "site-hook" ["site"];'
    )
    imap_settings = f"""plugin {{
  sieve_plugins = sieve_extprograms
  sieve_global_extensions = +vnd.dovecot.debug
  sieve_pipe_bin_dir = {scripts}
  imapsieve_mailbox1_name = *
  imapsieve_mailbox1_causes = COPY
  imapsieve_mailbox1_before = file:{scripts}/imap.sieve
}}"""
    if protocol_filter:
        imap_settings = f"protocol imap {{\n{imap_settings}\n}}"
    with path.open("a") as config:
        config.write(f"""
{imap_settings}
plugin {{
  sieve_before = {scripts}/before.sieve
  sieve_after = {scripts}/after.sieve
  sieve_after2 = {scripts}/after2.sieve
}}
namespace inbox {{
  mailbox Spam {{
    special_use = \\Junk
    auto = subscribe
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp_port}
  }}
}}
""")


@pytest.mark.parametrize(
    ("config_name", "is_same_port", "protocol_filter"),
    [
        ("conf.d/90-sieve.conf", False, False),
        ("conf.d/99-site.conf", False, False),
        ("conf.d/99-site.conf", True, True),
        ("dovecot.conf", True, False),
    ],
)
def test_site_settings_are_merged(directory, config_name, is_same_port, protocol_filter):
    server = RecordingDovecot(directory)
    # The second run, on entry, must adapt to settings that the site added after the first.
    assert server.run_installer(*FEATURES).returncode == 0
    site_port = server.port if is_same_port else find_free_port()
    write_site_config(server, server.directory / config_name, site_port, protocol_filter)
    with server:
        for name in ("before", "after", "after2"):
            server.deliver_message("ann", build_message(subject=name), site_port)
        server.deliver_message("ann", build_message("spam"))
        assert server.count_messages("ann", "before", "after", "after2", "Spam") == (1, 1, 1, 1)
        calls = server.record_transfer("bob", "INBOX", "Spam")
        assert sorted(calls) == ["bob@lab.test site", "bob@lab.test spam"]
        assert server.read_errors() == []
    assert server.config.read_text().count("spamd.conf") == 1


def test_snippets_work_when_copied_unchanged(directory):
    server = RecordingDovecot(directory, features=())
    output_directory = server.directory / "spamd"
    shutil.copytree(server.source_directory / "learn", output_directory / "learn")
    shutil.copy(server.source_directory / "spam-to-junk.sieve", output_directory)
    for name in ("90-spamd.conf", "91-spamd-learn.conf"):
        shutil.copy(server.source_directory / name, server.directory / "conf.d")
    for path in (output_directory, output_directory / "learn"):
        subprocess.run(["sievec", "-c", server.config, path], check=True)
    with server:
        server.deliver_message("ann", build_message("spam"))
        assert server.count_messages("ann", "", "Junk") == (0, 1)
        assert server.record_transfer("bob", "Junk", "INBOX") == ["bob@lab.test ham"]
        assert server.read_errors() == []


@pytest.mark.parametrize(
    ("config_name", "setting", "expected_error"),
    [
        ("90-spamd.conf", "", "remove it first"),
        ("99-site.conf", "sieve_pipe_bin_dir = /nonexistent", "is not a directory"),
        ("99-site.conf", "sieve_extensions = fileinto", "mailbox"),
    ],
)
def test_installer_error_changes_nothing(directory, config_name, setting, expected_error):
    server = RecordingDovecot(directory)
    (server.directory / "conf.d" / config_name).write_text(f"plugin {{\n{setting}\n}}\n")
    expected_state = (set(server.directory.rglob("*")), server.config.read_text())
    result = server.run_installer(*FEATURES)
    assert result.returncode != 0
    assert expected_error in result.stderr
    assert (set(server.directory.rglob("*")), server.config.read_text()) == expected_state


def test_installer_keeps_mail_plugins_and_personal_extensions(directory):
    server = RecordingDovecot(directory)
    (server.directory / "conf.d/99-site.conf").write_text(
        "protocol imap {\n mail_plugins = $mail_plugins imap_quota\n}\n"
        "protocol lmtp {\n mail_plugins = $mail_plugins notify sieve\n}\n"
        "plugin {\n sieve_extensions = +special-use\n}\n"
    )
    home = server.directory / "mail/ann"
    home.mkdir()
    shutil.chown(home, "nobody")
    (home / ".dovecot.sieve").write_text('require ["fileinto", "special-use"]; fileinto "INBOX";')
    with server:
        for protocol, expected_plugins in [
            ("imap", {"quota", "imap_quota", "imap_sieve"}),
            ("lmtp", {"quota", "notify", "sieve"}),
        ]:
            command = ["doveconf", "-c", server.config, "-f", f"protocol={protocol}", "-xh"]
            output = subprocess.check_output([*command, "mail_plugins"], text=True)
            assert set(output.split()) == expected_plugins
        server.deliver_message("ann", build_message("spam"))
        server.deliver_message("bob", build_message("spam"))
        assert (len(server.read_messages("ann")), len(server.read_messages("bob", "Junk"))) == (
            1,
            1,
        )
        assert not (home / ".dovecot.sieve.log").exists()
        assert server.record_transfer("eve", "Junk", "INBOX") == ["eve@lab.test ham"]
        assert server.read_errors() == []
