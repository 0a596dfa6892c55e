"""Real mail through the running daemon."""

import collections
import subprocess

import pytest

from tests.support.client import split_verdict, to_crlf
from tests.support.daemon import SPAMD, run_spamd
from tests.support.processes import wait_until


@pytest.fixture(scope="module")
def split_directory(corpus):
    return corpus("spamassassin") / "random"


@pytest.fixture(scope="module")
def labelled_messages(split_directory):
    paths = sorted(split_directory.glob("test/*/*"), key=lambda path: path.name)
    return [(path.parent.name, to_crlf(path.read_bytes())) for path in paths]


def test_corpus_is_relayed_once_unchanged_with_95_percent_accuracy(
    harness, split_directory, labelled_messages, tmp_path
):
    run_spamd("train", "--state", tmp_path / "state", split_directory / "train", check=True)
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(next_hop, trained=False, state=str(tmp_path / "state"), workers=2)
    assert len(labelled_messages) == 1794
    for protocol in ("smtp", "lmtp"):
        next_hop.messages.clear()
        client = harness.connect_client(daemon, protocol)
        assert all(client.send(message) == [250] for _, message in labelled_messages)
        verdicts, delivered = zip(
            *(split_verdict(received.data) for received in next_hop.messages), strict=True
        )
        assert list(delivered) == [message for _, message in labelled_messages]
        correct_count = sum(
            verdict == label
            for verdict, (label, _) in zip(verdicts, labelled_messages, strict=True)
        )
        assert correct_count >= 0.95 * len(labelled_messages)
        for verdict, count in collections.Counter(verdicts).items():
            assert daemon.get_metric("spamd_messages_total", door=protocol, class_=verdict) == count
    assert daemon.get_metric("spamd_messages_total") == 2 * len(labelled_messages)


def test_retraining_under_load_changes_verdicts_without_failures(
    harness, split_directory, labelled_messages
):
    next_hop = harness.start_next_hop()
    daemon = harness.start_daemon(next_hop, trained=False, workers=2)
    client = harness.connect_client(daemon)
    spam = [message for label, message in labelled_messages if label == "spam"][:100]

    def get_majority_verdict():
        next_hop.messages.clear()
        assert all(client.send(message) == [250] for message in spam)
        verdicts = collections.Counter(
            split_verdict(received.data)[0] for received in next_hop.messages
        )
        assert verdicts.total() == len(spam)
        return verdicts.most_common(1)[0][0]

    assert get_majority_verdict() != "ham"
    swapped_sources = [f"spam={split_directory}/train/ham", f"ham={split_directory}/train/spam"]
    with subprocess.Popen([*SPAMD, "train", "--state", daemon.state, *swapped_sources]) as training:
        while training.poll() is None:
            get_majority_verdict()
    assert training.returncode == 0
    wait_until(lambda: get_majority_verdict() == "ham")
