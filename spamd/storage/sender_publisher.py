"""Write this host's index files from the store's sender lists and correspondents."""

from array import array
from pathlib import Path

import sqlalchemy as sa
lazy import numpy as np

from spamd.storage import correspondents, schema, senders, state_directory
from spamd.storage.sender_index import (
    CORRESPONDENT_INDEX_NAME,
    HEADER,
    LIST_INDEX_NAME,
    IndexValue,
    KeyHasher,
    SenderIndex,
    build_bitmap,
)
from spamd.storage.senders import SenderState
from spamd.storage.store import Store


def list_stale_indexes(directory: Path, state: SenderState) -> list[str]:
    revisions = {
        LIST_INDEX_NAME: state.list_revision,
        CORRESPONDENT_INDEX_NAME: state.correspondent_revision,
    }
    return [
        name
        for name, revision in revisions.items()
        if (index := SenderIndex.read(directory / name, HEADER.size)).revision != revision
        or (revision and index.secret != state.secret)
    ]


def publish_indexes(store: Store, directory: Path) -> None:
    """Replace the files that are stale. The state is read first, so no change can be missed."""
    with state_directory.lock_file(directory / "senders.lock"):
        state = senders.read_state(store)
        for name in list_stale_indexes(directory, state):
            data = (
                _encode_lists(store, state)
                if name == LIST_INDEX_NAME
                else _encode_correspondents(store, state, SenderIndex.read(directory / name))
            )
            state_directory.replace_file(directory / name, data)


def _encode_lists(store: Store, state: SenderState) -> bytes:
    compute_key, columns = KeyHasher(state.secret).compute_key, schema.senders.c
    value = sa.case(
        (columns.action == "block", int(IndexValue.BLOCK)),
        (columns.is_unverified, int(IndexValue.ALLOW_UNVERIFIED)),
        else_=int(IndexValue.ALLOW),
    )
    rows = store.query(sa.select(columns.pattern, columns.user_name, columns.domain, value))
    keys = sorted([compute_key(pattern, user, domain) | x for pattern, user, domain, x in rows])
    bitmap = build_bitmap([row[0] for row in rows])
    header = HEADER.pack(state.secret, state.list_revision, len(keys), len(bitmap))
    return header + array("q", keys).tobytes() + bitmap


def _encode_correspondents(store: Store, state: SenderState, base: SenderIndex) -> bytes:
    """Read only the rows that `base` lacks, unless some have been deleted since."""
    is_extensible = state.deletion_revision <= base.revision <= state.correspondent_revision
    if not is_extensible or base.secret != state.secret:
        base = SenderIndex()
    new_keys = np.array(correspondents.read_keys(store, base.revision), np.int64)
    keys = np.sort(np.append(np.frombuffer(base.keys, np.int64), new_keys))
    keys = np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))
    return HEADER.pack(state.secret, state.correspondent_revision, len(keys), 0) + keys.tobytes()
