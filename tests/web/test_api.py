"""The API. Every response here is also checked against docs/openapi.yaml."""

import json
import urllib.parse

import pytest
from openapi_core import OpenAPI
from openapi_core.testing import MockRequest, MockResponse

from tests.support import mail
from tests.support.client import connect
from tests.support.daemon import Daemon, run_spamd
from tests.support.mail import HAM, SPAM, WORDS
from tests.support.processes import find_free_port, wait_until
from tests.support.protocols import exchange_bytes, send_http_request
from tests.support.servers import ROOT

SPECIFICATION = OpenAPI.from_file_path(str(ROOT / "docs/openapi.yaml"))
JSON = {"content_type": "application/json"}
TOKEN = {"authorization": "Bearer 0123456789abcdef"}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    directory = tmp_path_factory.mktemp("http")
    mail.train_site(directory)
    (directory / "token").write_text("0123456789abcdef\r\n")
    port = find_free_port()
    daemon = Daemon(
        directory,
        protocols=[],
        next_hop=None,
        http={"listen": [port, "unix:api"], "token_file": "token"},
        limits={"message_size": "2 MB"},
        learning={"user_daily_limit": 1},
    )
    daemon.ports["http"] = port
    with daemon:
        yield daemon


@pytest.fixture
def api(daemon):
    def send_request(path, body=None, *, address=daemon.ports["http"], method=None, **headers):
        method = method or ("GET" if body is None else "POST")
        status, content_type, response = send_http_request(address, method, path, body, **headers)
        request = MockRequest("http://spamd", method, urllib.parse.urlsplit(path).path)
        SPECIFICATION.validate_response(
            request, MockResponse(response, status, content_type=content_type)
        )
        return status, json.loads(response) if "json" in content_type else response

    return send_request


def test_classify_message_text_and_batch(api):
    assert api("/v1/classify", SPAM + b"casino\r\n" * 100_000)[1]["class"] == "spam"
    single_result = api("/v1/classify", {"text": WORDS["ham"]})[1]
    batch = api("/v1/classify", {"texts": [WORDS["spam"], WORDS["ham"], ""]})[1]["results"]
    assert [result["class"] for result in batch] == ["spam", "ham", "unsure"]
    assert batch[1] == single_result
    assert len(api("/v1/classify", {"texts": ['"quoted" \\'] * 1000})[1]["results"]) == 1000
    assert "explanation" in api("/v1/classify?explain=true", {"text": "casino"}, **TOKEN)[1]


def test_sender_lists(api):
    entry = {"action": "block", "pattern": "X.test", "user": "Ann"}
    requests = [("/v1/senders", entry), ("/v1/senders/import", b"block y.test")]
    requests += [("/v1/senders", None), ("/v1/senders/export", None)]
    assert {api(*request)[0] for request in requests} == {401}
    assert api("/v1/senders?pattern=x.test", method="DELETE")[0] == 401

    assert api("/v1/senders", entry, **TOKEN)[1]["pattern"] == "x.test"
    summary = api("/v1/senders/import?action=allow&skip_invalid=true", b"y.test\n*", **TOKEN)[1]
    assert (summary["changed"], len(summary["skipped"])) == (1, 1)
    page = api("/v1/senders?offset=1&limit=1", **TOKEN)[1]
    assert (page["total"], [each["pattern"] for each in page["entries"]]) == (2, ["y.test"])
    assert api("/v1/senders/export?user=ann", **TOKEN)[1] == b"block x.test user=ann\n"
    assert b"\nallow,y.test,,,false\n" in api("/v1/senders/export?format=csv", **TOKEN)[1]
    for change in [{"pattern": "*"}, {"action": "deny"}, {"domain": "lab.test"}, {"user": ""}]:
        assert api("/v1/senders", entry | change, **TOKEN)[0] == 400
    assert api("/v1/senders?limit=0", **TOKEN)[0] == 400
    paths = ["/v1/senders?pattern=x.test", "/v1/senders?pattern=x.test&user=ann"]
    assert [api(path, method="DELETE", **TOKEN)[0] for path in paths] == [404, 200]


def test_monitoring_and_model_endpoints(api):
    assert {api(path)[0] for path in ("/metrics", "/healthz", "/readyz")} == {200}
    assert api("/v1/model")[1]["samples"].keys() == {"ham", "spam"}


def test_tokens_and_learning_require_authorization(api, daemon):
    protected_requests = [
        ("/v1/classify?explain=true", SPAM),
        ("/v1/classify", {"text": "a", "explain": True}),
        ("/v1/classify?recipient=ann", SPAM),
        ("/v1/classify", {"text": "a", "recipient": "ann"}),
        ("/v1/learn?class=ham", SPAM),
        ("/v1/forget", SPAM),
    ]
    for headers in ({}, {"authorization": "Bearer"}, {"authorization": "Bearer wr\xf6ng"}):
        assert {api(path, body, **headers)[0] for path, body in protected_requests} == {401}
        assert "top_tokens" not in api("/v1/model", **headers)[1]
    for credentials in (TOKEN, {"address": daemon.directory / "api"}):
        assert api("/v1/model", **credentials)[1]["top_tokens"]["spam"]
        explanation = api("/v1/classify?explain=true", SPAM, **credentials)[1]["explanation"]
        total = explanation["prior"] + sum(token["weight"] for token in explanation["tokens"])
        assert total == pytest.approx(explanation["score"], abs=1e-3)
    (daemon.directory / "api").chmod(0o666)
    assert api("/v1/forget", SPAM, address=daemon.directory / "api")[0] == 401


def test_learn_and_forget_are_personal(api):
    def classify_for_ann():
        return api("/v1/classify?recipient=ann&explain=true", SPAM, **TOKEN)[1]

    before = api("/v1/classify", SPAM)[1]
    assert api("/v1/learn?class=ham&user=ann", SPAM, **TOKEN)[1]["added"] == 1
    wait_until(lambda: classify_for_ann()["class"] == "ham")
    assert classify_for_ann()["explanation"]["correction"]["user"] == "ann"
    assert api("/v1/classify", SPAM)[1]["scores"] == before["scores"]
    assert api("/v1/learn", {"text": "hello", "class": "ham", "user": "ann"}, **TOKEN)[0] == 429
    assert api("/v1/forget?user=bob", SPAM, **TOKEN)[1]["forgotten"] == 0
    assert api("/v1/forget?user=ann", SPAM, **TOKEN)[1]["forgotten"] == 1
    wait_until(lambda: classify_for_ann()["scores"] == before["scores"])


def test_suspended_user_cannot_learn(api, daemon):
    assert run_spamd("users", "suspend", "--config", daemon.config, "eve").returncode == 0
    status, response = api("/v1/learn?class=ham&user=Eve", SPAM, **TOKEN)
    assert (status, "suspended" in response["error"]) == (403, True)


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "cause"),
    [
        ("/v1/classify", b"{", JSON, 400, "truncated"),
        ("/v1/classify", b'"\xff"', JSON, 400, "Expected"),
        ("/v1/classify", {}, {}, 400, '"text" or "texts"'),
        ("/v1/classify", {"text": "a", "texts": []}, {}, 400, '"text" or "texts"'),
        ("/v1/classify", {"txet": "a"}, {}, 400, "unknown field `txet`"),
        ("/v1/classify", {"texts": [1]}, {}, 400, "texts[0]"),
        ("/v1/classify", {"texts": [""] * 1001}, {}, 400, "1000"),
        ("/v1/classify", {"texts": ["\\"] * 300_000}, {}, 400, "too many strings"),
        ("/v1/classify", {"text": [[[]]] * 200_000}, {}, 400, "got `array`"),
        ("/v1/classify", b'{"text":' + b"[" * 10**6, JSON, 400, "got `array`"),
        ("/v1/classify", HAM, {"content_encoding": "gzip"}, 415, "Content-Encoding"),
        ("/v1/classify", bytes(2**21 + 1), {}, 413, "2097152"),
        ("/v1/classify", [bytes(2**20)] * 3, {}, 413, "2097152"),
        ("/v1/learn", HAM, TOKEN, 400, "`class`"),
        ("/v1/learn?class=hma", HAM, TOKEN, 400, "only ham, spam"),
        ("/v1/learn?class=ham", b"", TOKEN, 400, "empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_name_the_cause(api, path, body, headers, status, cause):
    response = api(path, body, **headers)
    assert (response[0], cause in response[1]["error"]) == (status, True), response


def test_routing_and_parse_errors_are_json(daemon):
    port = daemon.ports["http"]
    assert send_http_request(port, "GET", "/v1/classify")[:2] == (
        405,
        "application/json; charset=utf-8",
    )
    assert send_http_request(port, "HEAD", "/healthz")[0] == 200
    assert send_http_request(port, "GET", "/nowhere")[:2] == (
        404,
        "application/json; charset=utf-8",
    )
    with connect(port) as sock:
        sock.sendall(b"EHLO x\r\n\r\n")
        assert b'{"error": "malformed request' in sock.makefile("rb").read()
    exchange_bytes(port, b"POST /v1/classify HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\ncut")
    assert daemon.get_metric("spamd_errors_total", content_type="internal") == 0


def test_expect_100_continue(daemon):
    with connect(daemon.ports["http"]) as sock:
        sock.sendall(b"POST /v1/classify HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n")
        sock.sendall(b"Content-Length: 1\r\n\r\n")
        assert sock.recv(99).startswith(b"HTTP/1.1 100")


@pytest.mark.parametrize(("path", "status"), [(b"/v1/classify", b"413"), (b"/v1/learn", b"401")])
def test_rejected_request_gets_no_100_continue(daemon, path, status):
    with connect(daemon.ports["http"]) as sock:
        sock.sendall(b"POST %b HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n" % path)
        sock.sendall(b"Content-Length: 9999999\r\n\r\n")
        assert sock.recv(99).startswith(b"HTTP/1.1 " + status)
