"""The training set as feature ids, so that fitting need not keep the documents in memory."""

import re
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from spamd.features.hashing import BUCKET_BITS, Offsets, extract_features
from spamd.features.zones import OPENING_ZONE, ZONE_COUNT
from spamd.message.document import Document
from spamd.model import kernel
from spamd.model.sample import Sample
from spamd.model.vocabulary import HashedVocabulary

_FROM_ADDRESS = re.compile(r"(?:^|\n)(?i:from):.{0,300}?([\w.+=-]{1,64}+@[\w.-]+)", re.ASCII)
_BLOCK_SIZE = 1 << 16  # NumPy copies indices to 64 bits
_MIN_REPRESENTATIVE_COUNT = 32  # per class, up to twice this; used to name the top tokens


class FeatureDataset:
    """Consumes `samples` once. Ids are hash buckets until `map_buckets_to_rows` is called.

    Zone z of sample s is `ids[bounds[i] : bounds[i + 1]]`, where i = s * ZONE_COUNT + z.
    """

    def __init__(self, samples: Iterable[Sample]) -> None:
        self.class_counts: Counter[str] = Counter()
        self.representative_documents: dict[str, list[Document]] = defaultdict(list)
        self._labels: list[str] = []
        self._correction_flags: list[bool] = []
        self._sender_hashes: list[int] = []
        self.ids, self.bounds = array("I"), array("q", [0])
        for ids, bounds in map(extract_features, self._record_samples(samples)):
            self.bounds.extend([len(self.ids) + bound for bound in bounds[1:]])
            self.ids += ids
        self._ids, self._bounds = np.asarray(self.ids), np.asarray(self.bounds)
        # Equal for samples with the same opening zone.
        zone_sums = np.add.reduceat(self._ids, self._bounds[:-1], dtype=np.uint32)
        self.fingerprints = zone_sums[OPENING_ZONE::ZONE_COUNT]
        self.sender_hashes = np.array(self._sender_hashes, np.uint32)  # 0 with no From address
        self.is_correction = np.array(self._correction_flags, bool)

    def _record_samples(self, samples: Iterable[Sample]) -> Iterator[Document]:
        """Yield each document, recording its label, its sender and an evenly spaced subsample."""
        strides: dict[str, int] = defaultdict(lambda: 1)
        for document, label, is_correction in samples:
            if self.class_counts[label] % strides[label] == 0:
                representatives = self.representative_documents[label]
                representatives.append(document)
                if len(representatives) == 2 * _MIN_REPRESENTATIVE_COUNT:
                    del representatives[1::2]
                    strides[label] *= 2
            self.class_counts[label] += 1
            self._labels.append(label)
            sender = _FROM_ADDRESS.search(document.header)
            self._sender_hashes.append(zlib.crc32(sender[1].lower().encode()) if sender else 0)
            self._correction_flags.append(is_correction)
            yield document

    def __len__(self) -> int:
        return len(self._labels)

    def encode_labels(self, classes: list[str]) -> Offsets:
        """Return each sample's index into `classes`, shape (sample_count,)."""
        columns = {label: column for column, label in enumerate(classes)}
        return np.array([columns[label] for label in self._labels], np.intp)

    def select_frequent_buckets(self, min_count: int, max_bucket_count: int) -> NDArray[np.uint32]:
        """Return the most frequent buckets that occur at least `min_count` times."""
        # Sorting is faster than a histogram of all buckets.
        if len(self.ids) < 1 << BUCKET_BITS - 2:
            buckets, frequencies = np.unique(self._ids, return_counts=True)
        else:
            histogram = np.zeros(1 << BUCKET_BITS, np.uint32)
            for start in range(0, len(self.ids), _BLOCK_SIZE):
                np.add.at(histogram, self._ids[start : start + _BLOCK_SIZE], np.uint32(1))
            buckets = np.flatnonzero(histogram)
            frequencies = histogram[buckets].astype(np.intp)
        if len(buckets) > max_bucket_count:
            min_count = max(
                min_count,
                int(np.partition(frequencies, -max_bucket_count - 1)[-max_bucket_count - 1]) + 1,
            )
        return buckets[(frequencies >= min_count) & (buckets > 0)].astype(np.uint32)

    def map_buckets_to_rows(self, vocabulary: HashedVocabulary) -> None:
        vocabulary.map_buckets_to_rows(self.ids)

    def add_occurrences(self, occurrences: NDArray[np.float32], sample_indices: Offsets) -> None:
        """Increment `occurrences` at each id of each sample."""
        ids, bounds, cells = memoryview(self.ids), self.bounds, occurrences.data
        for index in sample_indices.tolist():
            sample_ids = ids[bounds[index * ZONE_COUNT] : bounds[(index + 1) * ZONE_COUNT]]
            kernel.add_occurrences(cells, sample_ids)  # type: ignore[arg-type]

    def get_opening_ids(self, sample_index: int) -> NDArray[np.uint32]:
        bound = sample_index * ZONE_COUNT + OPENING_ZONE
        return self._ids[self.bounds[bound] : self.bounds[bound + 1]]

    def gather_ids(self, sample_indices: Offsets) -> tuple[Offsets, Offsets]:
        """Return the samples' concatenated ids, and their zone sizes as [sample, zone]."""
        bounds = self._bounds[sample_indices[:, None] * ZONE_COUNT + np.arange(ZONE_COUNT + 1)]
        ids = [self._ids[start:end] for start, end in bounds[:, ::ZONE_COUNT].tolist()]
        return np.concatenate(ids, dtype=np.intp), np.diff(bounds)
