"""Fuzzes the MIME scanner, HTML and CSS evaluation, and feature hashing, by seeded mutation.

    python -m benchmarks.fuzz_message [SECONDS [SEED]]

A run fails on an exception, a slow input, a document that cannot be stored, a score that depends on
line ends, or features that differ from the reference implementation's. It prints the input.
"""

import base64
import math
import random
import sys
import time
from itertools import pairwise

import msgspec

from benchmarks.hostile import HTML, MAX_CPU_SECONDS
from spamd.features.hashing import extract_features
from spamd.filter import Filter
from spamd.message.document import Document
from spamd.model.starter import load_starter
from tests.features import reference
from tests.message.hiding import TEMPLATES
from tests.message.strategies import CSS_FRAGMENTS, FRAGMENTS, HTML_FRAGMENTS

STARTER_FILTER = Filter(load_starter())
MAX_INPUT_SIZE = 100_000
CSS = [fragment.encode() for fragment in CSS_FRAGMENTS]
MARKUP = CSS + [fragment.encode() for fragment in HTML_FRAGMENTS] * 2
SEED_INPUTS = [template.encode() for template in TEMPLATES.values()]


def mutate(data: bytes, fragments: list[bytes], rng: random.Random) -> bytes:
    """Insert fragments or bytes, and delete or repeat ranges. Repeats reach the size limits."""
    for _ in range(rng.randint(1, 8)):
        start = rng.randint(0, len(data))
        end = start + rng.choice((0, 0, 1, 4, 20))
        match rng.choices(("insert", "randomize", "delete", "repeat"), (30, 3, 3, 1))[0]:
            case "insert":
                replacement = data[start:end] + b"".join(
                    rng.choices(fragments, k=rng.randint(1, 5))
                )
            case "randomize":
                replacement = rng.randbytes(2)
            case "delete":
                replacement = b""
            case _:
                replacement = data[start:end] * rng.choice((2, 20, 200, 6000))
        data = (data[:start] + replacement + data[end:])[:MAX_INPUT_SIZE]
    return data


def build_message(rng: random.Random) -> bytes:
    match rng.randrange(5):
        case 0:
            return mutate(b"".join(rng.choices(FRAGMENTS, k=20)), FRAGMENTS, rng)
        case 1:
            encoded = base64.encodebytes(
                mutate(b"".join(rng.choices(FRAGMENTS, k=9)), FRAGMENTS, rng)
            )
            header = rng.choice((b"message/rfc822", b"multipart/mixed; boundary=a", b"text/html"))
            return b"Content-Type: %b\nContent-Transfer-Encoding: base64\n\n%b" % (header, encoded)
        case 2:
            sheet, inline = mutate(b"p{}", CSS, rng), mutate(b"", CSS, rng)
            return HTML + b"<style>%b</style><p id=a style='%b'><b class=a>x" % (sheet, inline)
        case _:
            return HTML + mutate(b"".join(rng.choices(SEED_INPUTS, k=2)), MARKUP, rng)


def check_invariants(raw: bytes, *, checks_hashes: bool) -> None:
    start = time.process_time()
    document = Document.parse(raw)
    ids, bounds = extract_features(document)
    assert time.process_time() - start < MAX_CPU_SECONDS
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(document), type=Document) == document
    if b"\r" not in raw:
        assert Document.parse(raw.replace(b"\n", b"\r\n")) == document

    assert math.isclose(sum(next(STARTER_FILTER.check_all([document])).probabilities.values()), 1)

    if not checks_hashes:  # the reference implementation is slow
        return
    assert [sorted(ids[start:end]) for start, end in pairwise(bounds)] == reference.compute_buckets(
        document
    )
    if len(raw) < 2000:  # naming every token is slow
        explanation = STARTER_FILTER.explain(document)
        total = explanation.prior + sum(weight for _, weight in explanation.tokens)
        assert math.isclose(total, explanation.score, abs_tol=1e-6)


def main(seconds: int = 600, seed: int = 0) -> None:
    STARTER_FILTER.check(HTML + b"<p style='color:red'>caf\xe9")  # imports the lazy libraries
    rng, deadline, input_count = random.Random(seed), time.monotonic() + seconds, 0
    while time.monotonic() < deadline:
        raw = build_message(rng)
        try:
            check_invariants(raw, checks_hashes=input_count % 10 == 0)
        except Exception:
            print(f"input {input_count} of seed {seed}: {raw!r}")
            raise
        input_count += 1
    print(f"{input_count:,} inputs passed")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
