import errno
import os

from spamd.delivery import maildir
from tests.support.client import split_verdict
from tests.support.mail import HAM


def test_one_private_copy_records_the_envelope(harness):
    daemon = harness.start_daemon()
    assert harness.connect_client(daemon, "lmtp").send(HAM, ["a@x", "Jörg@x"], sender="") == [
        250,
        250,
    ]
    [path] = (daemon.inbox / "new").iterdir()
    envelope = "Return-Path: <>\r\nDelivered-To: a@x\r\nDelivered-To: Jörg@x\r\n".encode()
    assert split_verdict(path.read_bytes()) == ("ham", envelope + HAM)
    assert path.stat().st_mode & 0o777 == 0o600


def test_missing_maildir_defers(harness):
    daemon = harness.start_daemon()
    (daemon.inbox / "new").rmdir()
    assert harness.connect_client(daemon).send(HAM) == [451]
    assert list((daemon.inbox / "tmp").iterdir()) == []


async def test_nothing_is_accepted_before_fsync(tmp_path, monkeypatch):
    def raise_enospc(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    maildir.create_maildir(tmp_path)
    monkeypatch.setattr(os, "fsync", raise_enospc)
    replies = await maildir.MaildirDelivery(tmp_path).send_message([HAM], 2)
    assert [reply.wire[:3] for reply in replies] == [b"452", b"452"]
    assert list(tmp_path.glob("*/*")) == []
