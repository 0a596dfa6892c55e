"""Prepares source items for the store.

All are read and parsed before the store is locked. So a slow source blocks no other writer, and an
error in the last item leaves the store unchanged.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path

import msgspec

from spamd.sources.item import SourceItem
from spamd.storage.changes import IncomingSample
from spamd.storage.labels import encode_document, to_stored_user_name
from spamd.storage.store import PAGE_SIZE, to_storable_text

_MAX_MEMORY_BYTES = 32 * 1024**2


@contextmanager
def stage_items(
    items: Iterable[SourceItem], directory: Path
) -> Iterator[Iterator[list[IncomingSample]]]:
    """Spool the items to an unlinked file in `directory`, and yield an iterator of their pages."""
    with tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES, dir=str(directory)) as spool:
        pages = batched(_prepare_samples(items), PAGE_SIZE, strict=False)
        sizes = [spool.write(msgspec.msgpack.encode(page)) for page in pages]
        spool.seek(0)
        decode_page = msgspec.msgpack.Decoder(list[IncomingSample]).decode
        yield (decode_page(spool.read(size)) for size in sizes)


def _prepare_samples(items: Iterable[SourceItem]) -> Iterator[IncomingSample]:
    """Only the first copy of a message is parsed and spooled."""
    digests = set()
    for item in items:
        digest = item.compute_digest()
        yield IncomingSample(
            digest,
            item.repeat,
            item.label,
            to_storable_text(item.name),
            None if digest in digests else encode_document(item.parse_document()),
            item.account and to_stored_user_name(item.account),
        )
        digests.add(digest)
