"""Account trees, mailbox roles, and the stores of mail servers and clients."""

import gzip
from pathlib import Path

import pytest
from imapclient import imap_utf7

from spamd.config.learning import MailboxNames
from spamd.sources.labelling import UNREVIEWED_REASON
from spamd.sources.reader import ReaderOptions, SourceReader
from spamd.sources.recency import AccountLimits
from spamd.sources.roles import Role, RoleNames
from tests.support.samples import build_message
from tests.support.servers import SNIPPETS

MESSAGE = build_message("ham", 1)
FLAGGED = b"X-Spam-Class: spam\n" + MESSAGE


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(*names, content=MESSAGE):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def build_mbox(*headers, from_line=b"From - Mon Jan 04 10:00:00 2027"):
    return b"".join(b"%s\n%s\n%s\n" % (from_line, header, MESSAGE) for header in headers)


def build_emlx(flags, raw=MESSAGE):
    plist = b"<?xml?>\n<plist><dict><key>flags</key>\n<integer>%d</integer></dict></plist>" % flags
    return b"%-10d\n%s%s" % (len(raw), raw, plist)


def read_items(*arguments, **options):
    return list(SourceReader(options=ReaderOptions(**options)).read_labelled(arguments))


def read_labels(*arguments, **options):
    return {item.name: item.label for item in read_items(*arguments, **options)}


@pytest.mark.parametrize(
    ("directory", "expected_account"),
    [
        ("ann", "ann"),
        ("ann/Maildir", "ann"),
        ("ann.lee/.maildir", "ann.lee"),
        ("ann@example.org/mail", "ann@example.org"),
        ("example.org/ann", "ann@example.org"),
        ("example.org/mail", "mail@example.org"),
        ("example.org/spam", "spam@example.org"),
        ("example.org/ann.lee/mail", "ann.lee@example.org"),
        ("vmail1/example.org/a/n/n/ann-2026.01.02.03.04.05/Maildir", "ann@example.org"),
    ],
)
@pytest.mark.parametrize("junk", [".Junk", "Junk", "INBOX/Spam", ".INBOX.Unerw&APw-nscht"])
def test_accounts_are_found_at_any_depth(directory, expected_account, junk):
    write_files(f"vmail/{directory}/cur/1", f"vmail/{directory}/{junk}/cur/2", "vmail/zoe/cur/3")
    assert [(item.label, item.account) for item in read_items("vmail")] == [
        *sorted([("ham", expected_account), ("ham", "zoe")]),
        ("spam", expected_account),
    ]


def test_accounts_inside_a_system_users_maildir_are_found():
    write_files("site/mail/cur/1", "site/mail/example.org/ann/cur/2")
    assert {item.account for item in read_items("site")} == {"site", "ann@example.org"}


def test_alias_symlink_is_not_a_second_account():
    write_files("example.org/bob/cur/1", "example.org/bob/.Junk/cur/2")
    Path("example.org/alias").symlink_to("bob")
    assert [item.account for item in read_items("example.org")] == ["bob@example.org"] * 2


@pytest.mark.parametrize("names", [("ham", "spam"), ("ham", "news", "spam"), ("inbox", "work")])
def test_maildirs_remain_class_directories(names):
    write_files(*[f"set/{name}/cur/1" for name in names])
    assert read_labels("set") == {f"set/{name}/cur/1": name for name in names}


def test_layout_with_an_inbox_directory():
    mailboxes = ["INBOX", "Archiv/2026", "[Gmail].Spam", "Gesendet", "Papierkorb/Junk", "Work"]
    write_files(*[f"ann/{name}/cur/1" for name in mailboxes])
    assert read_labels("ann") == {
        "ann/INBOX/cur/1": "ham",
        "ann/Archiv/2026/cur/1": "ham",
        "ann/[Gmail].Spam/cur/1": "spam",
    }


def test_mailbox_names_of_the_sieve_scripts_are_known():
    scripts = "".join(path.read_text() for path in SNIPPETS.glob("dovecot/**/*.sieve"))
    lines = [line.strip("|") for line in scripts.splitlines() if line.startswith("|")]
    names = "|".join(lines).split("|")
    role_names = RoleNames(MailboxNames())
    assert len(names) > 30
    assert [name for name in names if role_names.get_role(name) is Role.UNKNOWN] == []


@pytest.mark.parametrize("name", ["Courrier indésirable", "迷惑メール", "Нежелательная почта"])
def test_mailbox_names_are_decoded_from_modified_utf_7(name):
    paths = [f"ann/.{imap_utf7.encode(name).decode()}/cur/1", f"ann/.{name}/cur/1"]
    write_files(*paths, "ann/.R&D/cur/1")
    assert read_labels("ann") == dict.fromkeys(paths, "spam")


def test_setting_adds_and_overrides_names():
    write_files(*[f"ann/.{name}/cur/1" for name in ("Müll", "Work.2026", "Bulk", "Lists.Bad")])
    names = MailboxNames(junk=("müll", "Lists/Bad"), archive=("Work",), trash=("Bulk",))
    assert read_labels("ann", mailbox_names=names) == {
        "ann/.Müll/cur/1": "spam",
        "ann/.Lists.Bad/cur/1": "spam",
        "ann/.Work.2026/cur/1": "ham",
    }


def test_thunderbird_profile():
    server = "profile/ImapMail/imap.example.org"
    deleted = [b"X-Mozilla-Status: 0009", b"X-Mozilla-Status2: 00200000"]
    write_files(f"{server}/INBOX", content=build_mbox(b"X-Mozilla-Status: 0001", *deleted))
    mboxes = [f"{server}/[Gmail].sbd/Spam", "profile/Mail/Local Folders/Archives.sbd/2026"]
    write_files(*mboxes, f"{server}/Trash", content=build_mbox(b"X-Mozilla-Status: 0001"))
    write_files("profile/prefs.js", f"{server}/INBOX.msf", content=b"// text")
    write_files("profile/Mail/Local Folders/Archives.msf", content=b"// text")
    expected = {f"{server}/INBOX:1": "ham", mboxes[0]: "spam", mboxes[1]: "ham"}
    assert read_labels("profile") == expected
    assert read_labels("ham=profile").keys() == {*expected, f"{server}/Trash"}


def test_apple_mail():
    inbox, junk = (f"V10/A1/{name}.mbox/B2/Data" for name in ("INBOX", "Junk"))
    write_files(f"{inbox}/Messages/1.emlx", f"{junk}/Messages/2.emlx", content=build_emlx(1))
    write_files(f"{inbox}/Messages/3.emlx", content=build_emlx(3))
    write_files(f"{junk}/Messages/4.emlx", content=build_emlx(0, FLAGGED))
    write_files(f"{inbox}/Attachments/1/note.txt", "V10/A1/INBOX.mbox/Info.plist")
    assert [item[:3] for item in read_items("V10")] == [
        (f"{inbox}/Messages/1.emlx", MESSAGE, "ham"),
        (f"{junk}/Messages/2.emlx", MESSAGE, "spam"),
    ]


def test_cyrus_spool():
    home = "spool/domain/e/example.org/a/user/ann^lee"
    write_files(f"{home}/1.", f"{home}/Junk/2.", f"{home}/Sent/3.")
    write_files(f"{home}/cyrus.header", content=b"\xa1\x02\x8b\rCyrus mailbox header\n")
    assert [(item.name, item.label, item.account) for item in read_items("spool")] == [
        (f"{home}/1.", "ham", "ann.lee@example.org"),
        (f"{home}/Junk/2.", "spam", "ann.lee@example.org"),
    ]
    assert read_labels(f"ham={home}") == {f"{home}/1.": "ham"}


def test_takeout_labels():
    labels = [b"Inbox,Opened", b'"Spam, old",Archived', b"Unread,\n Spam", b"Sent", b"Trash,Spam"]
    labels.append(b"=?UTF-8?Q?Entw=C3=BCrfe,Ge=C3=B6ffnet?=")
    headers = [b"X-Gmail-Labels: " + value for value in labels]
    path = "Takeout/Mail/All mail.mbox"
    write_files(path, content=build_mbox(*headers, from_line=b"From 1@xxx Mon Jan 04 10:00 2027"))
    ham, spam = {f"{path}:1": "ham", f"{path}:2": "ham"}, {f"{path}:3": "spam"}
    assert read_labels(path) == read_labels("Takeout") == ham | spam
    assert (read_labels(f"ham={path}"), read_labels(f"spam={path}")) == (ham, spam)


@pytest.mark.parametrize("sources", [["ann"], ["ham=ann", "spam=ann/.Junk"]])
def test_unread_mail_that_spamd_filed_is_no_label(sources):
    write_files("ann/.Junk/new/1", "ann/.Junk/cur/2:2,F", "ann/.Junk/cur/3:2,RS", content=FLAGGED)
    write_files("ann/new/4", content=FLAGGED)
    write_files("ann/.Junk/new/5", content=b"X-Spam-Class: unsure\n" + MESSAGE)
    reader = SourceReader()
    assert [item.name for item in reader.read_labelled(sources)] == [
        "ann/new/4",
        "ann/.Junk/cur/3:2,RS",
        "ann/.Junk/new/5",
    ]
    assert reader.report.skip_counts[UNREVIEWED_REASON] == 2
    assert len(list(SourceReader().read_messages(["ann/.Junk"], "spam"))) == 4  # as `learn` does


def test_unread_mail_that_spamd_filed_into_an_mbox_is_no_label():
    write_files(
        "Junk", content=build_mbox(b"X-Spam-Class: spam", b"X-Spam-Class: spam\nStatus: RO")
    )
    assert read_labels("spam=Junk") == {"Junk:2": "spam"}


def test_tree_is_limited_to_the_newest_mail_of_each_account():
    newest = 1_700_000_000
    write_files(*[f"vmail/ann/cur/{newest - age}.host" for age in range(50)])
    write_files(f"vmail/ann/.Junk/new/{newest}.host", content=FLAGGED)
    write_files(f"vmail/ann/.Junk/cur/{newest - 1}.host", "vmail/bob/cur/1000000000.host")
    assert read_labels("vmail", limits=AccountLimits(max_count=1)) == {
        f"vmail/ann/cur/{newest}.host": "ham",
        f"vmail/ann/.Junk/cur/{newest - 1}.host": "spam",
    }
    assert len(read_items("vmail")) == 51
    assert len(read_items("vmail", limits=AccountLimits(max_age_days=0))) == 52
    assert len(read_items("vmail/bob")) == 1


def test_cap_takes_the_end_of_an_mbox():
    write_files("ann/mail/inbox", content=build_mbox(*[b"Status: RO"] * 4, b"X-Status: D"))
    labels = read_labels("ann", limits=AccountLimits(max_count=2))
    assert list(labels) == ["ann/mail/inbox:3", "ann/mail/inbox:4"]


def test_corrupt_message_does_not_stop_an_account():
    write_files("ann/cur/1", content=gzip.compress(MESSAGE)[:-20])
    write_files("ann/cur/2")
    reader = SourceReader()
    assert [item.name for item in reader.read_labelled(["ann"])] == ["ann/cur/2"]
    assert "ann/cur/1 is corrupt" in next(iter(reader.report.skip_counts))
