"""Reading labels and their messages. No lock is held between two pages."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from spamd.config.user_names import ADMINISTRATOR, normalize_user_name
from spamd.message.document import Document
from spamd.storage.schema import labels, messages
from spamd.storage.selection import Selection
from spamd.storage.store import PAGE_SIZE, Store, to_storable_text

type Condition = sa.ColumnElement[bool]

encode_document = msgspec.msgpack.Encoder().encode
decode_document = msgspec.msgpack.Decoder(Document).decode

IS_ADMINISTRATOR_CORRECTION = labels.c.is_correction & (labels.c.user_name == ADMINISTRATOR)

_LABEL_PAGE_SIZE = 20_000


class Label(NamedTuple):
    """One author's class for one message. The field names are those of the columns."""

    serial: int
    digest: bytes
    repeat: int  # how many earlier rows of the same table have this text
    is_correction: bool  # from `learn`, and not from `train`
    user_name: str
    class_name: str
    learned: float


class StoredSample(NamedTuple):
    label: Label
    is_disputed: bool
    source: str
    name: str
    document: Document


def to_stored_user_name(name: str) -> str:
    return normalize_user_name(to_storable_text(name))


def build_conditions(selection: Selection) -> list[Condition]:
    since, until, source, user, class_name, is_correction, is_disputed, after, through = selection
    comparisons: list[tuple[Any, object]] = [
        (labels.c.learned.__ge__, since),
        (labels.c.learned.__lt__, until),
        (labels.c.user_name.__eq__, user and to_stored_user_name(user)),
        (labels.c.class_name.__eq__, class_name and to_storable_text(class_name)),
        (labels.c.is_correction.__eq__, True if user else is_correction),
        (labels.c.is_disputed.__eq__, is_disputed),
        (labels.c.serial.__gt__, after),
        (labels.c.serial.__le__, through),
    ]
    conditions = [compare(value) for compare, value in comparisons if value is not None]
    if source is not None:
        is_url = source.startswith("imaps://")
        path = to_storable_text(source.rstrip("/") if is_url else os.path.realpath(source))
        prefix = sa.func.substr(labels.c.name, 1, len(path) + 1)
        is_from_path = prefix.in_([path, f"{path}/", f"{path}:"])
        conditions.append(is_from_path | (labels.c.source == to_storable_text(source)))
    return conditions


def read_labels(store: Store, selection: Selection) -> list[Label]:
    """Return the selected labels, oldest first."""
    query = sa.select(*labels.c[Label._fields])
    return list(map(Label._make, _read_pages(store, query, selection, _LABEL_PAGE_SIZE)))


def read_samples(store: Store, selection: Selection) -> Iterator[StoredSample]:
    """Yield the selected labels with their origins and messages, oldest first."""
    columns = labels.c[(*Label._fields, "is_disputed", "source", "name")]
    query = sa.select(*columns, messages.c.document).join_from(
        labels, messages, labels.c.digest == messages.c.digest
    )
    for *label, is_disputed, source, name, data in _read_pages(store, query, selection, PAGE_SIZE):
        yield StoredSample(Label(*label), is_disputed, source, name, decode_document(data))


def read_documents(store: Store, chosen: Iterable[Label]) -> Iterator[tuple[Label, Document]]:
    """Yield each label with its message, in order, unless that has been deleted meanwhile."""
    query = sa.select(messages.c.digest, messages.c.document)
    for page in batched(chosen, PAGE_SIZE, strict=False):
        found = dict(store.query(query.where(messages.c.digest.in_({x.digest for x in page}))))
        for label in page:
            if data := found.get(label.digest):
                yield label, decode_document(data)


def count_labels(store: Store, selection: Selection) -> tuple[int, float | None]:
    """Return the number of selected labels, and when the oldest was learned."""
    query = sa.select(sa.func.count(), sa.func.min(labels.c.learned))
    rows = store.query(query.where(*build_conditions(selection)))
    return (rows[0][0], rows[0][1]) if rows else (0, None)


def count_by_class(store: Store) -> dict[str, int]:
    """Count the labels, except those from `train` that the administrator has corrected."""
    query = sa.select(labels.c.class_name, sa.func.count()).group_by(labels.c.class_name)
    corrected = sa.select(labels.c.digest).where(IS_ADMINISTRATOR_CORRECTION).correlate(None)
    overridden = query.where(labels.c.digest.in_(corrected), ~labels.c.is_correction)
    counts = Counter(dict(store.query(query))) - Counter(dict(store.query(overridden)))
    return dict(sorted(counts.items()))


def _read_pages(
    store: Store, query: sa.Select[*tuple[Any, ...]], selection: Selection, page_size: int
) -> Iterator[Any]:
    query = query.order_by(labels.c.serial).limit(page_size)
    while True:
        page = store.query(query.where(*build_conditions(selection)))
        yield from page
        if len(page) < page_size:
            return
        selection = selection._replace(after=page[-1].serial)
