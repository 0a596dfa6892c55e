import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamd.features import minhash, signatures
from spamd.features.hashing import extract_features
from spamd.message.document import Document


def compute_signatures(*texts):
    documents = map(Document.from_text, texts)
    return signatures.stack_signatures(map(signatures.compute_signature, documents))


def compute_jaccard(*texts):
    first, second = (
        set(ids[bounds[1] : bounds[3]].tolist()) - {0}
        for text in texts
        for ids, bounds in [extract_features(Document.from_text(text))]
    )
    return len(first & second) / len(first | second)


def build_pair(seed, word_count, changed_fraction):
    rng = random.Random(seed)
    words = [f"w{rng.randrange(10**6)}" for _ in range(word_count)]
    changed = [f"x{word}" if rng.random() < changed_fraction else word for word in words]
    return " ".join(words), " ".join(changed)


@pytest.mark.parametrize("word_count", [12, 60, 300])
@pytest.mark.parametrize("changed_fraction", [0, 0.15, 0.5, 1])
def test_the_estimate_is_close_to_the_jaccard_similarity(word_count, changed_fraction):
    errors = []
    for seed in range(20):
        texts = build_pair(seed, word_count, changed_fraction)
        pair = compute_signatures(*texts)
        errors.append(signatures.estimate_similarities(pair, pair[0])[1] - compute_jaccard(*texts))
    assert np.sqrt(np.mean(np.square(errors))) < 0.045


@pytest.mark.parametrize("word_count", [12, 300])
def test_the_index_finds_near_copies_and_few_others(word_count):
    originals, copies = zip(
        *(build_pair(seed, word_count, 0.1) for seed in range(100)), strict=True
    )
    index = signatures.build_band_index(compute_signatures(*originals))
    found = [signatures.find_candidates(index, query) for query in compute_signatures(*copies)]
    near_rows = [row for row in range(100) if compute_jaccard(originals[row], copies[row]) >= 0.5]
    assert len(near_rows) > 80
    assert [row for row in near_rows if row not in found[row]] == []
    assert sum(map(len, found)) < 300


@given(st.text(max_size=200))
def test_any_text_is_its_own_near_copy(text):
    stacked = compute_signatures(text)
    assert signatures.estimate_similarities(stacked, stacked[0]) == [1]
    assert list(signatures.find_candidates(signatures.build_band_index(stacked), stacked[0])) == [0]


@given(st.lists(st.text("abc ", max_size=400), min_size=1, max_size=5))
def test_word_comparison_matches_the_array_comparison(texts):
    stacked, weights = compute_signatures(*texts), np.arange(len(texts)) - 1.5
    query = stacked[0]
    words, query_words = signatures.view_words(stacked), signatures.view_words(query)
    total, near_rows = minhash.compare_rows(
        words, weights.data, range(len(texts)), query_words, 0.3
    )
    size = np.count_nonzero(query) or 1
    assert total == pytest.approx(weights @ signatures.count_matches(stacked, query) / size**0.5)
    similarities = enumerate(signatures.estimate_similarities(stacked, query))
    assert near_rows == [(value, row) for row, value in similarities if value > 0.3]
