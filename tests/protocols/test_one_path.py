import json
import re
import sys

import pytest

from spamd import Filter
from tests.support.daemon import run_spamd
from tests.support.mail import HAM, WORDS
from tests.support.processes import wait_until
from tests.support.protocols import (
    build_milter_message,
    build_milter_options,
    build_spamc_request,
    exchange_bytes,
    send_http_request,
)

PROTOCOLS = ["smtp", "lmtp", "milter", "spamc"]

# Logs each message's unrounded scores.
SCORE_LOGGING_PROGRAM = """
import sys
from spamd.cli import main
from spamd.pipeline.recorder import Recorder
record_scoring = Recorder.record_scoring
def record_and_log(self, context, scoring, *arguments):
    print("scores", list(scoring.outcome.scores.values()), file=sys.stderr, flush=True)
    return record_scoring(self, context, scoring, *arguments)
Recorder.record_scoring = record_and_log
main()
"""


@pytest.mark.parametrize("padding", [0, 100_000])
def test_every_protocol_and_command_gives_the_same_scores(harness, padding):
    message = b"Cc:\r\n folded@lab.test\r\n" + HAM + b".casino caf\xc3\xa9\r\n" * padding
    message += WORDS["spam"].encode() + b"\r\n"
    daemon = harness.start_daemon(
        protocols=PROTOCOLS, command=[sys.executable, "-c", SCORE_LOGGING_PROGRAM]
    )
    with_lf = message.replace(b"\r\n", b"\n")
    harness.connect_client(daemon).send(message)
    harness.connect_client(daemon, "lmtp").send(message)
    exchange_bytes(daemon.ports["milter"], build_milter_options() + build_milter_message(message))
    exchange_bytes(
        daemon.ports["spamc"], build_spamc_request("CHECK", b"From a@b Mon Jan  1\n" + with_lf)
    )
    response = json.loads(
        send_http_request(daemon.ports["http"], "POST", "/v1/classify", with_lf)[2]
    )
    process = run_spamd("classify", "--json", "--state", daemon.state, "-", input=with_lf.decode())

    scores = Filter.load(daemon.state).check(message).scores
    assert response["scores"] == json.loads(process.stdout)["scores"] == scores
    assert re.findall("scores (.*)", daemon.log) == [str(list(scores.values()))] * 5
    wait_until(
        lambda: sorted(re.findall(r"door=(\w+)", daemon.log)) == sorted([*PROTOCOLS, "http"])
    )
    assert {
        daemon.get_metric("spamd_messages_total", door=protocol) for protocol in daemon.ports
    } == {1}
