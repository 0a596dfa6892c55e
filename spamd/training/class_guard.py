"""Detects a `train` that makes an unsafe change of classes. It runs in the write transaction."""

from collections import Counter
from collections.abc import Mapping

import sqlalchemy as sa

from spamd.errors import UserError
from spamd.model.settings import ModelSettings
from spamd.storage.changes import IncomingSample
from spamd.storage.labels import count_by_class
from spamd.storage.schema import labels
from spamd.storage.store import Store

MAX_RELABELLED_FRACTION = 0.25  # of the stored labels from `train`, into new classes


class ClassChangeError(UserError):
    """The sources are probably not what the user intended."""


class ClassGuard:
    def __init__(self, store: Store, revision: int) -> None:
        """`revision` is the store's, before any page is added."""
        self._store, self._revision = store, revision
        self._previous_counts = self._count_trained_labels()
        self._source_counts: Counter[str] = Counter()
        self._relabelled_count = 0

    def inspect_page(self, page: list[IncomingSample]) -> list[IncomingSample]:
        """Count the samples of a page that is about to be added, and return it."""
        self._source_counts.update(sample.class_name for sample in page)
        keys = {(x.digest, x.repeat) for x in page if x.class_name not in self._previous_counts}
        if keys and self._previous_counts:
            query = sa.select(*labels.c["digest", "repeat", "is_correction", "serial"]).where(
                labels.c.digest.in_({digest for digest, _ in keys})
            )
            self._relabelled_count += sum(
                (digest, repeat) in keys and not is_correction and serial <= self._revision
                for digest, repeat, is_correction, serial in self._store.query(query)
            )
        return page

    def check_result(self, settings: ModelSettings) -> None:
        """Raise ClassChangeError, which rolls the transaction back, or return."""
        previous_counts, counts = self._previous_counts, self._count_trained_labels()
        previous_total = sum(previous_counts.values())
        unwanted = list(filter(settings.is_unwanted, previous_counts))
        if self._relabelled_count > MAX_RELABELLED_FRACTION * previous_total:
            effect = (
                f"relabel {self._relabelled_count:,} of the {previous_total:,} stored samples "
                "into new classes"
            )
        elif unwanted and not any(map(settings.is_unwanted, counts)):
            effect = f"drop the last unwanted class ({', '.join(unwanted)})"
        elif len(classes := count_by_class(self._store)) < 2:
            effect = f"leave only one class ({next(iter(classes))})" if classes else "add no class"
        else:
            return
        raise ClassChangeError(
            f"nothing was stored, since this would {effect}. The sources hold "
            f"{_format_counts(self._source_counts)}; the store holds "
            f"{_format_counts(previous_counts)}."
        )

    def _count_trained_labels(self) -> dict[str, int]:
        query = sa.select(labels.c.class_name, sa.func.count()).where(~labels.c.is_correction)
        return dict(self._store.query(query.group_by(labels.c.class_name)))


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items())) or "no samples"
