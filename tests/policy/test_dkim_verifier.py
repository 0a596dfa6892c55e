import asyncio
import base64

import nacl.signing
import pytest

from spamd.config.dkim import DkimSettings
from spamd.config.values import Address, Seconds
from spamd.policy import dkim_verifier
from spamd.policy.dkim_verifier import DkimVerifier
from tests.support.signing import DnsServer, build_message, sign_message

MESSAGE = build_message()
RELAXED = {"canonicalize": (b"relaxed", b"relaxed")}


@pytest.fixture
def dns_server():
    with DnsServer() as server:
        yield server


@pytest.fixture
async def verifier(dns_server):
    verifier = DkimVerifier(DkimSettings((Address(dns_server.address),), Seconds(60)))
    yield verifier
    await verifier.close()


async def test_valid_signatures_pass_and_the_key_is_cached(verifier, dns_server):
    for message in [
        sign_message(MESSAGE),
        sign_message(MESSAGE).replace(b"\r\n", b"\n"),
        sign_message(MESSAGE, length=True),
        sign_message(MESSAGE, canonicalize=(b"simple", b"simple")),
        sign_message(sign_message(MESSAGE), "esp.test"),
        sign_message(MESSAGE + b"line\r\n" * 300_000, **RELAXED),
    ]:
        assert await verifier.verify_message(message, "remote.test") == "pass"
    assert dns_server.queries == ["s._domainkey.remote.test"]


async def test_ed25519_signature_passes(verifier, dns_server):
    key = nacl.signing.SigningKey(bytes(range(32)))
    dns_server.records["ed"] = b"v=DKIM1; k=ed25519; p=" + base64.b64encode(bytes(key.verify_key))
    options = {"key": base64.b64encode(bytes(key)), "signature_algorithm": b"ed25519-sha256"}
    message = sign_message(MESSAGE, selector="ed", **options)
    assert await verifier.verify_message(message, "remote.test") == "pass"


@pytest.mark.parametrize(
    ("signing_domain", "from_domain", "expected"),
    [
        ("remote.test", "mail.remote.test", "pass"),
        ("bounce.Remote.test", "remote.test", "pass"),
        ("xn--bcher-kva.test", "bücher.test", "pass"),
        ("other.test", "remote.test", "fail"),
        ("notremote.test", "remote.test", "fail"),
        ("co.uk", "shop.co.uk", "fail"),
        ("other.co.uk", "shop.co.uk", "fail"),
        ("other.github.io", "ann.github.io", "fail"),
    ],
)
async def test_alignment(verifier, dns_server, signing_domain, from_domain, expected):
    message = sign_message(MESSAGE, signing_domain)
    assert await verifier.verify_message(message, from_domain) == expected
    assert len(dns_server.queries) == (expected == "pass")


async def test_invalid_signatures_fail(verifier, dns_server):
    signed = sign_message(MESSAGE)
    dns_server.records |= {"revoked": b"v=DKIM1; p=", "garbled": b"v=DKIM1; p=AAAA"}
    messages = {
        "unsigned": MESSAGE,
        "changed body": signed + b"more\r\n",
        "changed From": signed.replace(b"ann@", b"bob@"),
        "text after l=": sign_message(MESSAGE, length=True) + b"more\r\n",
        "added Subject": b"Subject: new\r\n" + signed,
        "From not signed": signed.replace(b"from", b"date"),
        "SHA-1": sign_message(MESSAGE, signature_algorithm=b"rsa-sha1"),
        "no key": sign_message(MESSAGE, selector="missing"),
        "revoked key": sign_message(MESSAGE, selector="revoked"),
        "garbled key": sign_message(MESSAGE, selector="garbled"),
        "invalid selector": sign_message(MESSAGE, selector="a..b"),
        "malformed tags": b"DKIM-Signature: \xff;;=\r\n" + MESSAGE,
        "malformed header": b"no colon\r\n" + signed,
    }
    results = {key: await verifier.verify_message(x, "remote.test") for key, x in messages.items()}
    assert results == dict.fromkeys(messages, "fail")


async def test_only_three_signatures_are_tried(verifier, dns_server):
    message = MESSAGE
    for index in range(10):
        message = sign_message(message, selector=f"missing{index}")
    assert await verifier.verify_message(message, "remote.test") == "fail"
    assert len(dns_server.queries) == 3


@pytest.mark.parametrize("mode", ["servfail", "silent"])
async def test_dns_failure_is_temporary(verifier, dns_server, mode):
    dns_server.mode, settings = mode, verifier.settings
    verifier.settings = DkimSettings(settings.dns_servers, Seconds(1))
    assert await verifier.verify_message(sign_message(MESSAGE), "remote.test") == "temperror"
    dns_server.mode, verifier.settings = "normal", settings
    assert await verifier.verify_message(sign_message(MESSAGE), "remote.test") == "pass"


async def test_message_over_the_size_limit_is_temporary(verifier, monkeypatch):
    monkeypatch.setattr(dkim_verifier, "MAX_MESSAGE_BYTES", 100)
    assert await verifier.verify_message(sign_message(MESSAGE), "remote.test") == "temperror"


async def test_cpu_limit_fails_one_message_and_not_the_next(verifier):
    signed = sign_message(MESSAGE, **RELAXED)
    quadratic = signed + b" " * 2_000_000 + b"x\r\n"
    checks = (verifier.verify_message(x, "remote.test") for x in (quadratic, signed))
    assert await asyncio.gather(*checks) == ["fail", "pass"]


async def test_cancelled_verification_does_not_answer_the_next(verifier):
    signed = sign_message(MESSAGE)
    assert await verifier.verify_message(signed, "remote.test") == "pass"
    task = asyncio.create_task(verifier.verify_message(signed, "remote.test"))
    while not verifier._process_lock.locked():
        await asyncio.sleep(0)
    task.cancel()
    assert await verifier.verify_message(signed + b"more\r\n", "remote.test") == "fail"
