"""Synthetic messages, and a state directory trained on them."""

import random

from tests.support.daemon import run_spamd

WORDS = {
    "ham": "meeting agenda minutes patch review kernel lunch thesis draft garden budget schedule",
    "spam": "viagra winner lottery casino bitcoin jackpot prize cheap pills loan urgent bonus",
}


def build_message(topic, index=0):
    rng = random.Random(f"{topic}{index}")
    subject, body = (" ".join(rng.choices(WORDS[topic].split(), k=count)) for count in (4, 40))
    return (
        f"From: someone@lab.test\r\nTo: user@lab.test\r\nSubject: {subject}\r\n"
        f"Date: Mon, 1 Jan 2024 10:00:00 +0000\r\nMessage-ID: <{index}@lab.test>\r\n\r\n{body}\r\n"
    ).encode()


HAM, SPAM = build_message("ham", 1000), build_message("spam", 1001)


def train_site(directory, labels=("ham", "spam")):
    """Train on enough messages to replace the starter model, and return the state directory."""
    for topic, label in zip(WORDS, labels, strict=True):
        (directory / "mail" / label).mkdir(parents=True)
        for index in range(220):
            (directory / "mail" / label / f"{index}.eml").write_bytes(build_message(topic, index))
    result = run_spamd("train", "--state", directory / "state", directory / "mail")
    assert result.returncode == 0, result.stderr
    return directory / "state"
