"""Writes the served model: the base model, with all corrections beside it."""

import time
from collections import Counter
from contextlib import suppress
from itertools import tee

import numpy as np

from spamd.config.schema import CURRENT_MODEL, Config
from spamd.features.hashing import TOKENIZER_VERSION
from spamd.features.signatures import Signatures, stack_signatures
from spamd.filter import Filter
from spamd.model import serialization
from spamd.model.corrections import RECORD_TYPE, CorrectionSet
from spamd.model.errors import ModelError
from spamd.model.model import Model
from spamd.model.starter import load_starter
from spamd.storage import model_registry, state_directory
from spamd.storage.labels import Label, read_documents, read_labels
from spamd.storage.model_registry import ModelVersion
from spamd.storage.selection import Selection
from spamd.storage.state_directory import Stamp
from spamd.storage.store import Store
from spamd.training.authors import build_stamp_key, read_labels_by_author
from spamd.training.refitter import Refitter
from spamd.training.training_set import read_signatures

type Directions = Counter[tuple[str, str]]  # of corrections, by the verdict and their class


class Publisher:
    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self._path = config.state / CURRENT_MODEL

    def publish(self, *, force: bool = False, directions: Directions | None = None) -> str:
        """Write the model that the store calls for, unless it is current. Return its id.

        `directions` is updated with the newly published corrections.
        """
        with state_directory.lock_file(self._config.state / "publish.lock"):
            metadata, base = self._store.read_metadata(), model_registry.get_base(self._store)
            stamp_key = build_stamp_key(metadata, self._config.learning)
            stamp = state_directory.read_stamp(self._config.state, stamp_key)
            if stamp.revision == metadata.revision and not force:
                return stamp.model_id
            previous = self._read_served_model()
            model = Refitter(self._config, self._store).load_base(base)
            served = self._add_corrections(model, base, metadata.revision, previous.corrections)
            if force or served.id != stamp.model_id or (base and base.number > stamp.revision):
                state_directory.replace_file(self._path, serialization.encode_model(served))
            new_stamp = Stamp(metadata.revision, served.id)
            state_directory.write_stamp(self._config.state, stamp_key, new_stamp)
        if directions is not None:
            after = stamp.revision or (base.through if base else 0)
            directions.update(self._count_directions(previous, after, metadata.revision))
        return served.id

    def _read_served_model(self) -> Model:
        with suppress(FileNotFoundError, ModelError):  # a bad file is about to be replaced
            return serialization.read_model(self._path)
        return load_starter()

    def _add_corrections(
        self, model: Model, base: ModelVersion | None, through: int, previous: CorrectionSet
    ) -> Model:
        # The starter is fitted on none of the site's labels, so all act on their near copies.
        is_all_local = model.uses_starter and base and base.cause != "import"
        selection = Selection(through=through, is_correction=None if is_all_local else True)
        groups = read_labels_by_author(self._store, selection, self._config.learning)
        # After a rollback or an import, some may be of a class that the model lacks.
        class_indices = {name: index for index, name in enumerate(model.classes)}
        site_labels = groups.resolve_site_labels(with_repeats=False)
        entries = [
            (label, _get_signature_key(label), is_personal)
            for is_personal, labels in enumerate([site_labels, groups.personal])
            for label in labels
            if label.class_name in class_indices
        ]
        signatures = self._get_signatures({key: label for label, key, _ in entries}, previous)
        if not (entries := [entry for entry in entries if entry[1] in signatures]):
            return model
        authors = sorted({"", *(label.user_name for label, _, _ in entries)})
        author_indices = {name: index for index, name in enumerate(authors)}
        terms = {serial: (weight, offset) for serial, weight, offset in model.adjustments.tolist()}
        records = [
            (
                label.serial,
                label.learned,
                key,
                author_indices[label.user_name],
                class_indices[label.class_name],
                is_personal,
                *terms.get(label.serial, (0, 0)),
            )
            for label, key, is_personal in entries
        ]
        imported = model.corrections  # an imported model brings its own site-wide ones
        corrections = CorrectionSet.build(
            authors,
            np.concatenate([imported.records, np.array(records, RECORD_TYPE)]),
            stack_signatures([imported.signatures, *(signatures[key] for _, key, _ in entries)]),
        )
        return model.replace(
            corrections=corrections, adjustments=model.adjustments[:0], created=time.time()
        )

    def _get_signatures(
        self, labels_by_key: dict[int, Label], previous: CorrectionSet
    ) -> dict[int, Signatures]:
        """Compute only those that the previous model lacks."""
        signatures = dict(zip(previous.records["key"].tolist(), previous.signatures, strict=True))
        missing = [label for key, label in labels_by_key.items() if key not in signatures]
        for label, signature in read_signatures(self._store, missing).items():
            signatures[_get_signature_key(label)] = signature
        return signatures

    def _count_directions(self, previous: Model, after: int, through: int) -> Directions:
        selection = Selection(is_correction=True, after=after, through=through)
        if not (labels := read_labels(self._store, selection)):
            return Counter()
        for_labels, for_requests = tee(read_documents(self._store, labels))
        requests = ((document, [[label.user_name]]) for label, document in for_requests)
        outcomes = Filter(previous, self._config.model).check_each(requests)
        return Counter(
            (outcome.verdict, label.class_name)
            for [outcome], (label, _) in zip(outcomes, for_labels, strict=True)
        )


def _get_signature_key(label: Label) -> int:
    return int.from_bytes(label.digest[:8]) ^ TOKENIZER_VERSION
