"""Generates synthetic messages by topic, from topic-specific and common words."""

import random

from spamd.message.document import Document
from spamd.model.sample import Sample

COMMON_WORDS = "the and for with you this that from have please today about will our new".split()  # noqa: SIM905


def generate_text(topic, seed, word_count=30):
    rng = random.Random(f"{topic} {seed}")
    topic_words = [f"{topic[::-1]}{a}{b}" for a in "aeiou" for b in "kmprst"]
    return " ".join(
        rng.choice(rng.choice([topic_words, COMMON_WORDS, COMMON_WORDS])) for _ in range(word_count)
    )


def generate_document(topic, seed):
    return Document.from_text(generate_text(topic, seed))


def generate_samples(count, *topics):
    return [
        Sample(generate_document(topic, seed), topic) for topic in topics for seed in range(count)
    ]


def read_corpus_directory(path):
    """Read a corpus directory with one subdirectory per class."""
    return [
        Sample(Document.parse(file.read_bytes()), file.parent.name)
        for file in sorted(path.glob("*/*"))
    ]
