import gzip
import os
from pathlib import Path

import pytest

from spamd.errors import UserError
from spamd.sources.reader import SourceReader
from tests.support.samples import build_message

FIRST_MESSAGE, SECOND_MESSAGE = build_message("ham", 1), build_message("ham", 2)
MBOX = b"From - Mon Jan 04 10:00:00 2027\n%s\nFrom - Mon Jan 04 10:00:01 2027\n%s\n" % (
    FIRST_MESSAGE,
    SECOND_MESSAGE,
)


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def create_files(tmp_path):
    def create_files(*names, content=FIRST_MESSAGE):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)

    return create_files


def read_labels(*arguments, reader=None):
    return {item.name: item.label for item in (reader or SourceReader()).read_labelled(arguments)}


def test_subdirectory_names_are_labels(create_files):
    create_files("set/Ham/a.eml", "set/Ham/deep/b", "set/spam/c", "set/README", "set/.git/config")
    assert read_labels("set") == {
        "set/Ham/a.eml": "ham",
        "set/Ham/deep/b": "ham",
        "set/spam/c": "spam",
    }


def test_only_cur_and_new_are_read_from_maildir(create_files):
    create_files("box/cur/1:2,S", "box/new/2", "box/tmp/3", "box/cur/4:2,ST", "box/dovecot.index")
    create_files("box/.Junk/cur/5", "box/dovecot-uidlist")
    assert read_labels("ham=box") == {"box/cur/1:2,S": "ham", "box/new/2": "ham"}


def test_account_mailboxes_are_labelled_by_name(create_files):
    ham = ["cur", ".Archive/cur", ".Archives.2026/cur"]
    spam = [".Junk/cur", ".Spam/new", ".INBOX.Junk/cur", ".Junk E-mail/cur"]
    excluded = [".Trash/cur", ".Drafts/cur", ".Sent/cur", ".Archive.Sent/cur", ".Quarantine/cur"]
    create_files(*[f"box/{mailbox}/1" for mailbox in ham + spam + excluded])
    reader = SourceReader()
    assert read_labels("box", reader=reader) == {
        **{f"box/{mailbox}/1": "ham" for mailbox in ham},
        **{f"box/{mailbox}/1": "spam" for mailbox in spam},
    }
    assert any(
        "Quarantine" in reason and "CLASS=PATH" in reason for reason in reader.report.skip_counts
    )


def test_child_mailbox_is_not_treated_as_inbox(create_files):
    create_files("box/.Junk/cur/1", "box/.Trash/cur/1", "box/.Quarantine/cur/1", "box/cur/1")
    assert read_labels("box/.Junk") == {"box/.Junk/cur/1": "spam"}
    for mailbox in ("box/.Trash", "box/.Quarantine"):
        with pytest.raises(UserError, match="specify its class"):
            read_labels(mailbox)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("path", ["mail/Inbox", "mail"])
def test_mbox_is_read_directly_or_from_directory(create_files, compress, path):
    create_files("mail/Inbox", content=compress(MBOX))
    create_files("mail/Inbox.msf")
    items = [(item.name, item.content) for item in SourceReader().read_messages([path])]
    assert items == [("mail/Inbox:1", FIRST_MESSAGE), ("mail/Inbox:2", SECOND_MESSAGE)]


def test_messages_deleted_by_thunderbird_are_skipped(create_files):
    create_files("Junk", content=MBOX.replace(b"2027\n", b"2027\nX-Mozilla-Status: 0009\n", 1))
    assert read_labels("spam=Junk") == {"Junk:2": "spam"}


def test_single_message_is_not_split_or_modified(create_files):
    raw = FIRST_MESSAGE + b">From a\n" + MBOX * 500
    create_files("mail/a", content=raw)
    assert [item.content for item in SourceReader().read_messages(["mail", "mail/a"])] == [raw, raw]


def test_plain_text_is_decoded_only_if_utf_16(create_files):
    create_files("texts/a", content=b"caf\xe9 at six")
    create_files("texts/b", content="café at six".encode("utf-16"))
    assert [item.content for item in SourceReader().read_messages(["texts"])] == [
        b"caf\xe9 at six",
        "café at six",
    ]


def test_skipped_files_are_counted_by_reason(create_files, monkeypatch):
    monkeypatch.setattr("spamd.sources.files.MAX_MESSAGE_SIZE", 2**20)
    create_files("mail/good", "mail/.DS_Store")
    create_files("mail/empty", content=b"\n")
    create_files("mail/photo", content=b"\x89PNG\r\n\x1a\n\0\0")
    create_files("mail/large", content=FIRST_MESSAGE * 10_000)
    os.mkfifo("mail/pipe")
    Path("mail/loop").symlink_to(".")
    reader = SourceReader()
    assert read_labels("ham=mail", reader=reader) == {"mail/good": "ham"}
    assert reader.report.skip_counts == dict.fromkeys(
        [
            "hidden or index file",
            "empty",
            "neither mail nor text",
            "over 1 MB",
            "not a regular file",
        ],
        1,
    )


@pytest.mark.parametrize(
    ("source", "expected_error"),
    [
        ("ham=empty", r"holds no messages \(skipped: hidden"),
        ("flat", "as in spam=flat"),
        ("flat/a", "CLASS=PATH"),
        ("Inbox", "as in spam=Inbox"),
        ("ham=truncated.gz", "corrupt or truncated"),
        ("unsure=flat", "another name"),
        ("two words=flat", "cannot name a class"),
        ("a\r\nX-Evil: 1=flat", r"'a\\r\\nX-Evil: 1' cannot"),
        ("ham=", "has an empty path"),
    ],
)
def test_invalid_source_error_messages(create_files, source, expected_error):
    create_files("empty/.hidden", "flat/a")
    create_files("Inbox", content=MBOX)
    create_files("truncated.gz", content=gzip.compress(MBOX)[:-20])
    with pytest.raises(UserError, match=expected_error):
        read_labels(source)


def test_missing_path_fails_before_reading(create_files):
    create_files("a")
    with pytest.raises(FileNotFoundError):
        SourceReader().read_labelled(["ham=a", "spam=missing"])


def test_path_may_contain_equals_sign(create_files):
    create_files("box/cur/1,S=20:2,", "a=b/ham/1")
    assert read_labels("ham=box/cur/1,S=20:2,", "a=b") == {
        "box/cur/1,S=20:2,": "ham",
        "a=b/ham/1": "ham",
    }


def test_progress_ends_at_the_total(create_files):
    create_files("mail/a")
    create_files("mail/b.gz", content=gzip.compress(MBOX))
    calls = []
    list(SourceReader(on_progress=lambda *call: calls.append(call)).read_messages(["mail"]))
    total = len(FIRST_MESSAGE) + len(gzip.compress(MBOX))
    assert calls == sorted(calls)
    assert (calls[0], calls[-1]) == ((len(FIRST_MESSAGE), total), (total, total))
