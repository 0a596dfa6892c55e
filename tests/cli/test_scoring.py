"""classify, explain and evaluate, run as a user runs them."""

import json
import os
import re

import pytest
from pytest import approx

from spamd import Filter
from tests.model import mail
from tests.support.daemon import run_spamd

TOPICS = "ham", "phishing"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mail")
    for topic in TOPICS:
        (directory / topic).mkdir()
        for index in range(30):
            date = f"Date: {index + 1} Jan 2026 12:00 +0000"
            (directory / topic / f"{index:02}.eml").write_text(
                f"{date}\n\n{mail.generate_text(topic, index)}\n"
            )
    return directory


@pytest.fixture(scope="module")
def state(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp("state")
    assert run_spamd("train", "--state", directory, source).returncode == 0
    return directory


def run_command(command, state, *arguments, **options):
    result = run_spamd(command, "--state", state, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_classify_scores_match_the_library(state, source):
    records = [
        json.loads(line) for line in run_command("classify", state, "--json", source).splitlines()
    ]
    mail_filter, paths = Filter.load(state), sorted(source.glob("*/*"))
    assert records == [
        {
            "source": str(path),
            "class": path.parent.name,
            "spam_probability": outcome.spam_probability,
            "probabilities": outcome.probabilities,
            "scores": outcome.scores,
            "model": mail_filter.model.id,
            "reason": "model",
        }
        for path in paths
        for outcome in [mail_filter.check(path.read_bytes())]
    ]


def test_classify_text_and_standard_input(state):
    text = mail.generate_text("phishing", "new")
    probability = dict(Filter.load(state).check_text(text).headers)["X-Spam-Probability"]
    output = run_command("classify", state, "--text", text)
    assert re.fullmatch(rf"phishing {probability} \((9\d|100)\.\d% phishing\)  --text\n", output)
    assert f"spam probability {probability}" in run_command("explain", state, "--text", text)
    assert run_command("classify", state, "-", input=f"Subject: x\n\n{text}").startswith("phishing")


def test_classify_reports_the_starter_model_and_creates_no_state(tmp_path):
    result = run_spamd("classify", "--state", tmp_path / "new", "--text", "")
    assert (result.stdout.split()[0], "starter" in result.stderr) == ("unsure", True)
    assert not (tmp_path / "new").exists()


def test_control_characters_in_file_names_are_escaped(state, tmp_path):
    (tmp_path / os.fsdecode(b"\x1b[2J\n\xff")).write_text("hello")
    assert run_command("classify", state, tmp_path).rstrip().isprintable()
    assert "\x1b[2J\n" in json.loads(run_command("classify", state, "--json", tmp_path))["source"]


def test_results_before_a_corrupt_file_are_printed(state, source, tmp_path):
    (tmp_path / "cut.gz").write_bytes(b"\x1f\x8b\x08")
    result = run_spamd("classify", "--state", state, source / "ham", tmp_path / "cut.gz")
    assert (result.returncode, len(result.stdout.splitlines())) == (1, 30)
    assert "cut.gz is corrupt" in result.stderr


def test_negative_infinite_score_is_json_null(source, tmp_path):
    (tmp_path / "config.yaml").write_text("model:\n  preset: set-of-words\n  smoothing: 0\n")
    run_command("train", tmp_path / "state", "--config", tmp_path / "config.yaml", source)
    for command in "classify", "explain":
        record = json.loads(run_command(command, tmp_path / "state", "--json", "--text", "mahak"))
        assert (record["class"], record["scores"]["phishing"]) == ("ham", None)


def test_explain_weights_sum_to_the_score(state):
    text = f"{mail.generate_text('phishing', 'new')} mahak \x1b[2J"
    output = run_command("explain", state, "--top", 3, "--text", text)
    *weights, total = map(float, re.findall(r"(?m)^ *([-+]\d+\.\d+)  ", output))
    assert sum(weights) == approx(total, abs=0.01)
    assert len(re.findall(r"(?m)^ *[-+]\d+\.\d+  (?!\(|prior|total)", output)) == 6
    assert re.search(r"\(\d+ more words in the text: \w+, ", output)
    assert "letters:" not in output
    assert re.search(r"(?s)Verdict  phishing.*Toward phishing.*Toward ham.*mah", output)
    record = json.loads(run_command("explain", state, "--json", "--text", text))
    assert record["prior"] + sum(token["weight"] for token in record["tokens"]) == approx(
        record["scores"]["phishing"] - record["scores"]["ham"]
    )


@pytest.mark.parametrize(
    ("options", "expected_count"),
    [
        ([], 60),
        (["--holdout", 10, "--repeats", 3, "--preset", "bag-of-words"], 30),
        (["--by-date", "--holdout", 0.25], 15),
    ],
)
def test_evaluate_defaults_to_the_stored_samples(state, options, expected_count):
    original_model = (state / "current.model").read_bytes()
    summary = json.loads(run_command("evaluate", state, "--json", *options))
    assert (summary["tested"], summary["error"], summary["one_minus_auc"]) == (expected_count, 0, 0)
    assert (state / "current.model").read_bytes() == original_model


def test_evaluate_online_leaves_the_site_and_no_temporary_files(state, source, tmp_path):
    def read_state():
        return {path: path.read_bytes() for path in state.rglob("*") if path.is_file()}

    original_state, environment = read_state(), os.environ | {"TMPDIR": str(tmp_path)}
    arguments = "--online", "--feedback", "all"
    summary = json.loads(run_command("evaluate", state, *arguments, "--json", env=environment))
    total = summary["total"]
    assert (total["ham"], total["spam"], total["learned"]) == (30, 30, 60)
    assert summary["periods"][0]["start"] == "2026-01-01"
    assert summary["refits"] > 0
    output = run_command("evaluate", state, *arguments, source, env=environment)
    assert re.search(rf"total +30 +30 +{total['flagged_ham']} +{total['missed_spam']} ", output)
    assert (read_state(), list(tmp_path.iterdir())) == (original_state, [])


def test_evaluate_lists_misclassifications_and_writes_a_self_contained_report(source, tmp_path):
    mislabelled_path = tmp_path / "<img src=x>.eml"
    body = mail.generate_text("phishing", "mislabelled")
    mislabelled_path.write_text(f"From: a@x\nSubject: =?utf-8?q?Hi=1B[2J?=\n\n{body}")
    test_arguments = (
        "--test",
        f"ham={mislabelled_path}",
        "--test",
        f"phishing={source}/phishing/00.eml",
    )
    output = run_command(
        "evaluate", tmp_path / "new", source, *test_arguments, "--report", tmp_path / "r.html"
    )
    assert re.search(r"<img src=x>\.eml +ham +phishing.*\n +a@x: Hi.\[2J", output)
    assert "\x1b" not in output
    assert re.search(r"Ham flagged +100.00%\*", output)
    page = (tmp_path / "r.html").read_text()
    assert (page.count("<svg"), "&lt;img src=x&gt;.eml" in page) == (4, True)
    assert not re.search(r"<img|<script|href|url\(|nan|inf\b", page)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["classify"], "either a path"),
        (["classify", "missing.eml"], "missing.eml: No such file"),
        (["explain", "ham", "--text", "x"], "either a path"),
        (["explain", "ham"], "several messages"),
        (["evaluate"], "no samples"),
        (["evaluate", "ham=ham"], "two classes"),
        (["evaluate", ".", "--folds", "3", "--by-date"], "choose one"),
        (["evaluate", ".", "--online", "--by-date"], "choose one"),
        (["evaluate", ".", "--online", "--report", "r.html"], "--report does not apply"),
        (["evaluate", ".", "--online", "--preset", "set-of-words"], "preset set-of-words"),
        (["evaluate", ".", "--feedback", "all"], "requires --online"),
        (["evaluate", ".", "--holdout", "nan"], "--holdout"),
        (["evaluate", ".", "--test", "spma=ham"], "class spma"),
        (["evaluate", ".", "--report", "missing/r.html"], "no directory missing"),
    ],
)
def test_invalid_arguments_report_the_cause(source, tmp_path, arguments, message):
    result = run_spamd(*arguments, "--state", tmp_path, cwd=source)
    assert result.returncode
    assert message in result.stderr
    assert "Traceback" not in result.stderr
