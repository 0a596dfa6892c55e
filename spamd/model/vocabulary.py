"""Maps documents to row indices of a WeightMatrix. Row 0 represents every unknown feature."""

import functools
import re
from array import array
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from spamd.features import hashing
from spamd.features.hashing import BUCKET_BITS, Features
from spamd.features.zones import extract_body
from spamd.message.document import Document
from spamd.model import kernel
from spamd.model.settings import ModelSettings


class HashedVocabulary:
    """The default preset's vocabulary. `buckets` is ascending, and `buckets[i]` has row i + 1."""

    def __init__(self, buckets: NDArray[np.uint32]) -> None:
        self.buckets = buckets

    def __len__(self) -> int:
        return len(self.buckets)

    def to_bytes(self) -> bytes:
        return self.buckets.astype("<u4", copy=False).tobytes()

    @functools.cached_property
    def _index(self) -> tuple[memoryview, memoryview]:
        """The offset of each group of buckets that differ only in the low byte, and those bytes.

        At one byte a bucket, it mostly stays in the CPU's cache.
        """
        offsets = np.zeros((1 << BUCKET_BITS - 8) + 1, np.uint32)
        offsets[1:] = np.bincount(self.buckets >> 8, minlength=len(offsets) - 1).cumsum()
        return offsets.data, self.buckets.astype(np.uint8).data

    def map_buckets_to_rows(self, ids: array[int]) -> None:
        """Replace each bucket in `ids` with its row index, or with 0 if it is unknown."""
        kernel.map_buckets_to_rows(*self._index, ids)

    def vectorize(self, document: Document) -> Features:
        features = hashing.extract_features(document)
        self.map_buckets_to_rows(features.ids)
        return features

    def create_feature_namer(self, document: Document) -> Callable[[int], str]:
        return hashing.create_feature_namer(document)


class WordVocabulary:
    """The textbook presets' vocabulary. Words are numbered from row 1, in the given order."""

    def __init__(self, words: Iterable[str], settings: ModelSettings) -> None:
        self.rows = {word: row for row, word in enumerate(words, 1)}
        self._settings = settings
        self._stop_words = {word.lower() for word in settings.stop_words}

    def __len__(self) -> int:
        return len(self.rows)

    def to_bytes(self) -> bytes:
        return "\n".join(self.rows).encode()

    def tokenize(self, document: Document) -> list[str]:
        text = f"{document.get_field('subject')}\n{extract_body(document.parts)[0]}"
        words = [
            word.lower()
            for word in re.findall(r"\w+", text)
            if len(word) >= self._settings.shortest_word and word.lower() not in self._stop_words
        ]
        return words if self._settings.preset == "bag-of-words" else list(dict.fromkeys(words))

    def vectorize(self, document: Document) -> Features:
        rows = array("I", [0, *(self.rows.get(word, 0) for word in self.tokenize(document))])
        return Features(rows, [0, len(rows)])

    def create_feature_namer(self, document: Document) -> Callable[[int], str]:
        return ["", *self.tokenize(document)].__getitem__
