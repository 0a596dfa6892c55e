"""Mail that has broken other filters is delivered unchanged, and scored on its text."""

import base64

import pytest

from tests.support.client import SmtpClient, split_verdict, to_crlf
from tests.support.daemon import Daemon
from tests.support.mail import WORDS
from tests.support.smtp_server import FakeSmtpServer

MULTIPART = b"Content-Type: multipart/mixed; boundary=b\n\n"
BASE64 = b"Content-Transfer-Encoding: base64\n\n"


def encode_base64(text):
    return base64.encodebytes(text)


def build_attachment(content):
    return b"--b\nContent-Type: application/pdf\n" + BASE64 + encode_base64(content)


WITH_TEXT = {
    "3 MB line": lambda text: b"A: 1\n\n" + (text + b" ") * (3_000_000 // len(text)),
    "4 KB References": lambda text: b"References:" + b" <a@b>" * 700 + b"\n\n" + text,
    "fold after the colon": lambda text: b"Subject:\n " + text + b"\n\n" + text,
    "bad Message-ID": lambda text: b"Message-ID: <[@\xff>>\n\n" + text,
    "dot first": lambda text: b".\n" + text,
    "no body": lambda text: b"Subject: " + text,
    "unclosed inner multipart": lambda text: (
        MULTIPART + b"--b\nContent-Type: multipart/mixed; boundary=c\n\n--c\n\n" + text + b"\n--b--"
    ),
    "boundary never appears": lambda text: MULTIPART + text,
    "base64 declared over text": lambda text: BASE64 + text + b" caf\xe9",
    "broken base64": lambda text: BASE64 + encode_base64(text * 2)[:-4] + b"!",
    "joined base64": lambda text: BASE64 + encode_base64(b"a") + encode_base64(b" " + text),
    "unknown charset": lambda text: b"Content-Type: text/plain; charset=x-none\n\n" + text,
    "codec as charset": lambda text: b"Content-Type: text/plain; charset=hex\n\n" + text,
    "GBK as gb2312": lambda text: b"Content-Type: text/plain; charset=gb2312\n\n\xe9F " + text,
    "NULs": lambda text: (
        MULTIPART + b"--b\nContent-Type: a/b\n\n" + bytes(9999) + b"\n--b\n\n" + text + b"\n--b--"
    ),
    "bare CR": lambda text: b"A: 1\n\na\rb " + text,
    "after 20 MB attached": lambda text: (
        MULTIPART + build_attachment(bytes(15_000_000)) + b"--b\n\n" + text + b"\n--b--"
    ),
    "after 20 MB of padding": lambda text: b"A: 1\n\n" + b" \n" * 7_000_000 + text,
}

WITHOUT_TEXT = {
    "empty": lambda: b"",
    "megabyte header": lambda: b"Subject: " + b"=?a " * 300_000 + b"\n\nx",
    "200,000 headers": lambda: b"X-A: b\n" * 200_000 + b"\nx",
    "100,000 parts": lambda: MULTIPART + b"--b\n\nx\n" * 100_000,
    "1,500 levels": lambda: b"".join(
        b"Content-Type: multipart/mixed; boundary=%d\n\n--%d\n" % (depth, depth)
        for depth in range(1500)
    ),
    "unclosed tags": lambda: b"Content-Type: text/html\n\n" + b"<a <!-- " * 200_000,
}


@pytest.fixture(scope="module")
def relay(tmp_path_factory, trained_model):
    with FakeSmtpServer() as next_hop:
        daemon = Daemon(
            tmp_path_factory.mktemp("odd"), next_hop=next_hop.url, model_file=trained_model
        )
        with daemon, SmtpClient(daemon.ports["smtp"]) as client:

            def send_message(message):
                assert client.send(message) == [250]
                return next_hop.messages.pop().data

            yield send_message


@pytest.mark.parametrize("name", WITH_TEXT)
def test_message_is_scored_on_its_text(relay, name):
    probability = {}
    for label, words in WORDS.items():
        message = to_crlf(WITH_TEXT[name](words.encode()))
        delivered = relay(message)
        assert split_verdict(delivered)[1] == message
        probability[label] = float(delivered[:200].split()[3])
    assert probability["ham"] < 0.5 < probability["spam"]


@pytest.mark.parametrize("name", WITHOUT_TEXT)
def test_message_is_delivered_unchanged(relay, name):
    message = to_crlf(WITHOUT_TEXT[name]())
    verdict, content = split_verdict(relay(message))
    assert verdict != "unscored"
    assert content == message


def test_leading_space_does_not_continue_a_verdict_header(relay):
    assert split_verdict(relay(b" ham\r\n"))[1] == b"X-Spam-Separator: -\r\n ham\r\n"


def test_bare_lf_is_forwarded_as_crlf(relay):
    assert (
        split_verdict(relay(b"A: 1\nX-Spam-Class: x\n\nb\nc\r\n"))[1] == b"A: 1\r\n\r\nb\r\nc\r\n"
    )
