import contextlib
import re
import subprocess
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamd.filter import Outcome
from spamd.protocols.errors import PeerError
from spamd.protocols.spamc import codec
from spamd.protocols.spamc.score import Score
from tests.support import mail
from tests.support.client import connect
from tests.support.daemon import run_spamd
from tests.support.mail import HAM, SPAM
from tests.support.processes import wait_until
from tests.support.protocols import build_spamc_request, exchange_bytes
from tests.support.requirements import require_program
from tests.support.strategies import split_randomly, wire_bytes


def parse_request(chunks):
    reader, message = codec.RequestReader(), b""
    for chunk in [*filter(None, chunks), b""]:
        if not reader.is_complete:
            message += b"".join(reader.feed(chunk))
    assert reader.is_complete
    return reader.request, message


@given(st.data(), wire_bytes, st.sampled_from(["plain", "zlib", "no length"]))
def test_request_parses_with_any_chunking(data, message, encoding):
    wire = {
        "plain": build_spamc_request("CHECK", message) + b"trailing",
        "zlib": build_spamc_request("CHECK", zlib.compress(message), "Compress: zlib"),
        "no length": b"CHECK SPAMC/1.0\r\n\r\n" + message,
    }[encoding]
    request, received = parse_request(data.draw(split_randomly(st.just(wire))))
    assert (request.command, received) == ("CHECK", message)


FRAGMENTS = [
    b"CHECK SPAMC/1.5\r\n",
    b"Content-length: ",
    b"Compress: zlib\r\n",
    b"\r\n",
    b"3",
    b"\xff",
]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=4), max_size=9))
def test_arbitrary_bytes_parse_or_raise_peer_error(chunks):
    with contextlib.suppress(PeerError):
        assert parse_request(chunks)[0].command == "CHECK"


@given(
    st.floats(0, 1),
    st.floats(0.5, 1),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["model", "correction"]),
    st.sampled_from([0.0, 0.99]),
)
def test_score_reaches_five_for_an_unwanted_verdict_unless_it_is_the_starters(
    probability, threshold, unwanted, starter, reason, reject_probability
):
    score = Score.from_outcome(
        Outcome(
            "x", {}, {}, "id", starter, unwanted, probability, threshold, reason, reject_probability
        )
    )
    flag, points = re.fullmatch(r"Spam: (\w+) ; (\S+) / 5.0", score.spam_header).groups()
    is_spam = unwanted and (reason == "correction" or not starter)
    assert (flag == "True") == (float(points) >= 5) == is_spam
    assert float(points) <= (20 if reject_probability else 5)


@pytest.fixture
def daemon(harness):
    return harness.start_daemon(protocols=["spamc"], next_hop=None, limits={"message_size": "2 MB"})


def run_spamc(address, message, *flags):
    target_flags = (
        ["-d", "127.0.0.1", "-p", str(address)] if isinstance(address, int) else ["-U", address]
    )
    command = [require_program("spamc"), "-F", "/dev/null", *target_flags, "-s", "9000000", *flags]
    process = subprocess.run(command, input=message, capture_output=True, timeout=60)
    return process.returncode, process.stdout


def test_real_spamc(daemon):
    port = daemon.ports["spamc"]
    assert run_spamc(port, b"", "-K")[0] == 0
    for message, status in [(HAM, 0), (SPAM, 1)]:
        code, output = run_spamc(port, message, "-c")
        points, threshold = map(float, output.split(b"/"))
        assert (code, points >= threshold, threshold) == (status, status, 5)
        assert run_spamc(port, message, "-E")[0] == status
    assert run_spamc(port, SPAM, "-y") == (0, b"SPAMD_SPAM")
    assert b"Class: ham\n" in run_spamc(port, HAM, "-R")[1]
    assert b"Class: spam\n" in run_spamc(port, SPAM, "-r")[1]
    assert run_spamc(port, HAM, "-r") == (0, b"")
    too_large = HAM + b"x" * 2**21
    assert exchange_bytes(port, build_spamc_request("CHECK", too_large)).startswith(
        b"SPAMD/1.1 65 EX_DATAERR"
    )
    assert run_spamc(port, too_large, "-x")[0] == 74  # spamc's exit status for any error
    assert run_spamc(port, too_large) == (0, too_large)


@pytest.mark.parametrize("flags", [[], ["--headers"]], ids=str)
def test_process_keeps_line_endings_and_the_mbox_line(daemon, flags):
    for mbox_line, eol, padding in [(b"", b"\r\n", 0), (b"From a@b Mon Jan  1\n", b"\n", 200_000)]:
        message = (SPAM + b"casino\r\n" * padding).replace(b"\r\n", eol)
        forged = b"X-Spam-Status: No%bx-spam-flag: NO%b" % (eol, eol)
        code, output = run_spamc(daemon.ports["spamc"], mbox_line + forged + message, "-x", *flags)
        added_lines = output.removeprefix(mbox_line).removesuffix(message).split(eol)
        assert (code, output.startswith(mbox_line), len(added_lines)) == (0, True, 6)
        assert (added_lines[0], added_lines[3]) == (b"X-Spam-Class: spam", b"X-Spam-Flag: YES")
        assert re.fullmatch(
            rb"X-Spam-Status: Yes, score=\S+ required=5.0 tests=SPAMD_SPAM", added_lines[4]
        )


def test_compression(daemon):
    # Without spamc, since Debian builds spamc without zlib.
    port, message = daemon.ports["spamc"], SPAM + b"casino\r\n" * 200_000
    compressed = build_spamc_request("PROCESS", zlib.compress(message), "Compress: zlib")
    assert exchange_bytes(port, compressed) == exchange_bytes(
        port, build_spamc_request("PROCESS", message)
    )


@pytest.mark.parametrize("message", [HAM, SPAM], ids=["ham", "spam"])
def test_report_rule_table_sums_to_the_score(daemon, message):
    summary, _, report = run_spamc(daemon.ports["spamc"], message, "-R")[1].decode().partition("\n")
    rows = re.split(r"(?m)^---- .*\n", report)[1].splitlines()
    points = [float(re.fullmatch(r"([- ]?[\d.]+) +\w+ +.+", row)[1]) for row in rows]
    assert sum(points) == float(summary.partition("/")[0])


def test_open_compressed_requests_share_one_limit(daemon):
    port, message = daemon.ports["spamc"], SPAM + bytes(2_000_000)
    request = build_spamc_request("CHECK", zlib.compress(message), "Compress: zlib")
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(connect(port)) for _ in range(20)]
        for connection in connections:
            connection.sendall(request[:-4])  # without the checksum, so that it stays open
        wait_until(lambda: daemon.get_metric("spamd_errors_total", kind="spool") == 19)
        ordinary = build_spamc_request("CHECK", zlib.compress(SPAM), "Compress: zlib")
        assert exchange_bytes(port, ordinary).startswith(b"SPAMD/1.1 0 EX_OK")
        assert exchange_bytes(port, request).startswith(b"SPAMD/1.1 75 EX_TEMPFAIL")
    wait_until(lambda: exchange_bytes(port, request).startswith(b"SPAMD/1.1 0 EX_OK"))


def test_bad_input_gets_ex_protocol_and_the_daemon_continues(daemon):
    port = daemon.ports["spamc"]
    for request, cause in [
        (b"GET / HTTP/1.0\r\n\r\n", b"unknown command"),
        (b"x" * 100_000, b"does not end"),
        (b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n", b"not a number"),
        (build_spamc_request("CHECK", HAM)[:-1], b"shorter"),
        (build_spamc_request("CHECK", HAM, "Compress: zlib"), b"corrupt"),
        (build_spamc_request("CHECK", zlib.compress(HAM)[:-9], "Compress: zlib"), b"truncated"),
        (build_spamc_request("CHECK", zlib.compress(bytes(10**8)), "Compress: zlib"), b"inflates"),
    ]:
        assert re.fullmatch(
            rb"SPAMD/1.1 76 EX_PROTOCOL .*%b.*\r\n" % cause, exchange_bytes(port, request)
        )
    assert run_spamc(port, HAM, "-c")[0] == 0
    wait_until(lambda: daemon.get_metric("spamd_open_connections", door="spamc") == 0)


def test_tell_requires_a_restricted_socket(harness, tmp_path):
    path = tmp_path / "spamc"
    state = str(mail.train_site(tmp_path))
    daemon = harness.start_daemon(protocols=["spamc"], trained=False, state=state)
    tell = build_spamc_request("TELL", SPAM, "Message-class: ham", "Set: local")
    assert exchange_bytes(daemon.ports["spamc"], tell).startswith(
        b"SPAMD/1.1 77 EX_NOPERM TELL needs"
    )
    daemon.stop()
    daemon.configure(spamc=f"unix:{path}")
    daemon.start()
    assert run_spamc(path, SPAM, "-L", "ham") == (0, b"Message successfully un/learned\n")
    wait_until(lambda: run_spamc(path, SPAM, "-y")[1] == b"SPAMD_HAM")
    assert run_spamc(path, SPAM, "-L", "ham") == (0, b"Message was already un/learned\n")
    assert run_spamc(path, SPAM, "-y", "-u", "other")[1] == b"SPAMD_SPAM"
    assert b"already" in run_spamc(path, SPAM, "-L", "forget", "-u", "other")[1]
    assert run_spamc(path, SPAM, "-L", "forget") == (0, b"Message successfully un/learned\n")
    assert run_spamd("users", "suspend", "--state", state, "other").returncode == 0
    tell = build_spamc_request("TELL", SPAM, "Message-class: ham", "Set: local", "User: other")
    assert exchange_bytes(path, tell).startswith(b"SPAMD/1.1 77 EX_NOPERM 'other' is suspended")
    wait_until(lambda: run_spamc(path, SPAM, "-y")[1] == b"SPAMD_SPAM")
    path.chmod(0o666)
    assert run_spamc(path, SPAM, "-x", "-L", "ham")[0] == 74
