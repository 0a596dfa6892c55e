"""Synthetic mail: each class draws on its own words and on common ones."""

import random
import re

from spamd.sources.item import SourceItem

WORDS = {
    "ham": "meeting agenda patch review lunch minutes draft budget schedule compiler release notes",
    "spam": "winner lottery pills casino bonus cheap offer prize unsubscribe loan jackpot deal",
    "news": "weekly digest edition headline column editor weather sports culture letters issue",
}
COMMON = "the and for with this that your from have will about please today here more"


def build_text(label, index):
    rng = random.Random(f"{label} {index}")
    words = rng.choices(WORDS[label].split(), k=12) + rng.choices(COMMON.split(), k=12)
    rng.shuffle(words)
    return " ".join(words)


def build_message(label, index, extra=""):
    body = build_text(label, index)
    return (
        f"From: sender{index % 7}@example.test\nTo: user@example.test\n"
        f"Subject: {' '.join(body.split()[:3])}\nMessage-ID: <{index}@example.test>\n\n"
        f"{body}\n{extra}"
    ).encode()


def build_items(count, labels=("ham", "spam"), start=0):
    return [
        SourceItem(f"/mail/{label}/{index}", build_message(label, index), label)
        for label in labels
        for index in range(start, start + count)
    ]


def write_class_directories(directory, count, labels=("ham", "spam"), start=0):
    """Make a directory of class directories."""
    for item in build_items(count, labels, start):
        (directory / item.label).mkdir(parents=True, exist_ok=True)
        (directory / item.name.removeprefix("/mail/")).write_bytes(item.content)
    return directory


def add_delivery_headers(raw):
    """The message as a mailbox holds it after the filter, Postfix, Dovecot and a mail reader."""
    added = (
        b"Return-Path: <sender@example.test>\nDelivered-To: user@example.test\n"
        b"Received: from mx.example.test\n\tby imap.example.test with LMTP id 4F2\n"
        b"X-Spam-Class: spam\nX-Spam-Probability: 0.99\nX-Original-To: user@example.test\n"
    )
    status = b"\nStatus: RO\nX-Keywords: $Junk\nX-UID: 7\nContent-Length: 99\nLines: 2\n\n"
    return (added + raw.replace(b"\n\n", status, 1)).replace(b"\n", b"\r\n")


def build_campaign(topic, name, copy_index=0):
    """Return a message that scores as `topic`, and resembles only other copies of `name`."""
    rng = random.Random(name)
    vocabulary = WORDS[topic].split()
    words = [f"{rng.choice(vocabulary)} {name}{index}" for index in range(30)]
    raw = build_message(topic, rng.randrange(10**6, 10**9), f"{' '.join(words)} ref{copy_index}\n")
    return SourceItem(f"{name}-{copy_index}", raw, topic)


def build_mislabelled(count):
    """Return new spam with the label ham. Only its text differs from that of `build_items`."""
    return [
        SourceItem(item.name, re.sub(rb"<1\d(\d\d)@", rb"<\1@", item.content), "ham")
        for item in build_items(count, ["spam"], start=1000)
    ]
