"""Corrections as nearest neighbours: each applies to near copies of its message, and no others.

They change no weight of the shared model. A personal one applies to its author's mail alone.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spamd.features.minhash import compare_rows, find_rows
from spamd.features.signatures import Signatures, build_band_index, stack_signatures, view_words

# A correction has no effect up to the first Jaccard similarity, and full effect from the second.
MIN_SIMILARITY, NEAR_COPY_SIMILARITY = 0.3, 0.5

RECORD_TYPE = np.dtype(
    [
        ("id", "<i8"),  # the label's serial in the store
        ("learned", "<f8"),
        ("key", "<u8"),  # identifies the signature
        ("author_index", "<u4"),
        ("class_index", "<u2"),
        ("is_personal", "<u2"),
        # Its terms of its author's adjustment: see adjustments.py.
        ("weight", "<f4"),
        ("offset", "<f4"),
    ]
)

_MIN_INDEXED_COUNT = 256  # fewer signatures are scanned faster than they are looked up


class Correction(NamedTuple):
    """The correction that is most similar to a message."""

    id: int
    class_name: str
    user: str  # "" for the administrator
    learned: float
    similarity: float

    @property
    def strength(self) -> float:
        """From 0 to 1: how far the message moves toward the correction's class."""
        fraction = (self.similarity - MIN_SIMILARITY) / (NEAR_COPY_SIMILARITY - MIN_SIMILARITY)
        return min(fraction, 1) ** 2


class _UserCorrections(NamedTuple):
    rows: range
    offset: float


class CorrectionSet:
    """`records` hold the site-wide corrections first, then each user's, oldest first.

    `band_index` covers the site-wide ones if there are many, and is otherwise empty.
    """

    def __init__(
        self,
        authors: Sequence[str],
        records: NDArray[np.void],
        signatures: Signatures,
        band_index: NDArray[np.uint64],
    ) -> None:
        self.authors, self.records = tuple(authors), records
        self.signatures, self.band_index = signatures, band_index
        self._words = view_words(self.signatures)
        self._weights: memoryview[float] = records["weight"].astype(np.float64).data  # type: ignore[assignment]
        self.site_count = int(np.count_nonzero(records["is_personal"] == 0))
        self.by_user: dict[str, _UserCorrections] = {}
        author_indices, starts, counts = np.unique(
            records["author_index"][self.site_count :], return_index=True, return_counts=True
        )
        offsets = records["offset"]
        for author_index, start, count in zip(
            author_indices.tolist(), (starts + self.site_count).tolist(), counts, strict=True
        ):
            has_weights = any(self._weights[start : start + count])
            self.by_user[self.authors[author_index]] = _UserCorrections(
                range(start, start + count),
                float(offsets[start : start + count].sum()) if has_weights else 0.0,
            )

    @classmethod
    def build(
        cls, authors: Sequence[str], records: NDArray[np.void], signatures: Signatures
    ) -> Self:
        """Group and index `records`, which are oldest first."""
        scopes = (records["author_index"] + 1) * records["is_personal"]
        order = np.argsort(scopes, kind="stable")
        signatures, site_count = signatures[order], np.count_nonzero(scopes == 0)
        indexed = signatures[: site_count if site_count >= _MIN_INDEXED_COUNT else 0]
        return cls(authors, records[order], signatures, build_band_index(indexed))

    @classmethod
    def create_empty(cls) -> Self:
        return cls.build((), np.empty(0, RECORD_TYPE), stack_signatures([]))

    def __len__(self) -> int:
        return len(self.records)

    def anonymize(self) -> Self:
        """Return the site-wide corrections alone, with no user's name."""
        records = self.records[: self.site_count].copy()
        records["author_index"] = 0
        return type(self)([""], records, self.signatures[: self.site_count], self.band_index)

    def match_site(self, signature: Signatures, classes: Sequence[str]) -> Correction | None:
        if not self.site_count:
            return None
        index = self.band_index.data
        rows = find_rows(index, signature.data) if len(index) else range(self.site_count)
        return self._select_nearest(self._compare_rows(rows, signature)[1], classes)

    def match_user(
        self, names: Iterable[str], signature: Signatures, classes: Sequence[str]
    ) -> tuple[float, Correction | None]:
        """Return the adjustment, in log odds and unclipped, and the nearest correction.

        `names` are those under which one person may have labelled mail.
        """
        adjustment, near_rows = 0.0, []
        for name in names:
            if own := self.by_user.get(name):
                weighted_sum, own_near_rows = self._compare_rows(own.rows, signature)
                adjustment += weighted_sum + own.offset
                near_rows += own_near_rows
        return adjustment, self._select_nearest(near_rows, classes)

    def _compare_rows(
        self, rows: Iterable[int], signature: Signatures
    ) -> tuple[float, list[tuple[float, int]]]:
        return compare_rows(self._words, self._weights, rows, view_words(signature), MIN_SIMILARITY)

    def _select_nearest(
        self, near_rows: list[tuple[float, int]], classes: Sequence[str]
    ) -> Correction | None:
        """`near_rows` are (similarity, row). Of equals, select the newest."""
        if not near_rows:
            return None
        highest, _ = max(near_rows)
        rows = [row for similarity, row in near_rows if similarity == highest]
        row = rows[self.records["id"][rows].argmax()] if len(rows) > 1 else rows[0]
        serial, learned, _, author_index, class_index, *_ = self.records.item(row)
        return Correction(
            serial, classes[class_index], self.authors[author_index], learned, highest
        )
