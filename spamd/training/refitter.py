"""Replaces the base model: by fitting, by a rollback, or by an import."""

import time

from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.features.hashing import TOKENIZER_VERSION
from spamd.model import serialization
from spamd.model.errors import ModelError, NewerFormatError
from spamd.model.fit import ProgressCallback
from spamd.model.model import Model
from spamd.model.settings import ModelSettings
from spamd.model.starter import load_starter
from spamd.storage import changes, model_registry
from spamd.storage.labels import count_labels
from spamd.storage.model_registry import Cause, ModelVersion
from spamd.storage.selection import Selection
from spamd.storage.store import Store, StoreMetadata
from spamd.training.authors import LabelsByAuthor, read_labels_by_author
from spamd.training.fitting import fit_base, needs_starter
from spamd.training.training_set import TrainingSet, select_training_set
from spamd.training.validation import RefitValidation, validate_labels, validate_refit


class Refitter:
    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store

    def train(
        self, settings: ModelSettings, progress: ProgressCallback | None = None
    ) -> ModelVersion:
        """Fit on all labels, and make that the base without validation."""
        with self._store.database.lock_refits(wait=True):
            revision = self._store.read_metadata().revision
            labels, training_set = self._select_labels(revision, settings)
            model, suspect_serials = fit_base(
                self._store, training_set.labels, labels.personal, settings, progress
            )
            with self._store.write() as metadata:
                metadata.is_pinned = False
                changes.set_disputed(self._store, training_set.disputed_serials | suspect_serials)
                version = self._add_version(metadata, model, "train", revision, revision)
        model_registry.delete_unused_data(self._store)
        return version

    def refit(self) -> RefitValidation | None:
        """Fit on all labels, and make that the base if it passes validation.

        The caller holds the refit lock. Returns None if there are too few labels to replace the
        starter, or if the base was replaced meanwhile.
        """
        revision, base = self._store.read_metadata().revision, model_registry.get_base(self._store)
        settings = base.settings if base else self._config.model
        labels, training_set = self._select_labels(revision, settings)
        model, validation, suspect_serials = None, None, set[int]()
        if training_set.labels and not needs_starter(training_set.labels, settings):
            model, suspect_serials = fit_base(
                self._store, training_set.labels, labels.personal, settings
            )
            validation = self._validate_model(base, model, labels, training_set)
        with self._store.write() as metadata:
            changes.set_disputed(self._store, training_set.disputed_serials | suspect_serials)
            if not (model and validation) or validation.is_rejected:
                metadata.attempted_revision = revision
                return validation
        return validation if self._replace_base(base, model, "refit", revision, revision) else None

    def rebuild(self, base: ModelVersion) -> None:
        """Fit the base again on what is left of its own labels. The caller holds the refit lock.

        No later label enters, so it needs no validation.
        """
        revision = self._store.read_metadata().revision
        labels, training_set = self._select_labels(base.through, base.settings)
        model, _ = fit_base(self._store, training_set.labels, labels.personal, base.settings)
        self._replace_base(base, model, "rebuild", base.through, revision)

    def roll_back(self, version: ModelVersion) -> None:
        self.load_version(version)  # it must be readable
        with self._store.write() as metadata:
            if version not in model_registry.list_versions(self._store):
                raise UserError(f"model {version.id} is no longer kept")
            metadata.base, metadata.is_pinned = version.number, True
            metadata.advance_revision()

    def import_model(self, model: Model) -> ModelVersion:
        """Make a model from elsewhere the base."""
        with self._store.write() as metadata:
            metadata.is_pinned, revision = True, metadata.revision
            model = model.remove_personal_data()
            version = self._add_version(metadata, model, "import", revision, revision)
        model_registry.delete_unused_data(self._store)
        return version

    def load_version(self, version: ModelVersion) -> Model:
        try:
            return serialization.decode_model(self._store.database.read_model(version.number))
        except ModelError as error:
            raise type(error)(f"kept model {version.id}: {error}") from None

    def load_base(self, base: ModelVersion | None) -> Model:
        """Load the base, and rebuild it if it is missing or corrupt.

        One from an older tokenizer is rebuilt too, unless it is pinned.
        """
        if not base:
            return load_starter()

        def has_samples() -> bool:
            return count_labels(self._store, Selection(through=base.through))[0] > 0

        try:
            model = self.load_version(base)
            is_current = model.tokenizer_version == TOKENIZER_VERSION
            if is_current or self._store.read_metadata().is_pinned or not has_samples():
                return model
        except NewerFormatError:
            raise
        except ModelError:
            if not has_samples():
                raise
        with self._store.database.lock_refits(wait=True):
            if model_registry.get_base(self._store) == base:
                self.rebuild(base)
        return self.load_version(model_registry.get_base(self._store) or base)

    def _select_labels(
        self, through: int, settings: ModelSettings
    ) -> tuple[LabelsByAuthor, TrainingSet]:
        selection = Selection(through=through)
        labels = read_labels_by_author(self._store, selection, self._config.learning)
        selected = select_training_set(self._store, labels, settings)
        if selected.overruling:  # users who agree may still be wrong, and `train` rejects nothing
            others = [label for label in selected.labels if label not in selected.overruling]
            if validate_labels(self._store, others, selected.labels, settings).is_rejected:
                serials = {label.serial for label in selected.overruling}
                selected = TrainingSet(others, selected.disputed_serials | serials)
        return labels, selected

    def _validate_model(
        self,
        base: ModelVersion | None,
        model: Model,
        labels: LabelsByAuthor,
        training_set: TrainingSet,
    ) -> RefitValidation:
        if not base:
            return RefitValidation()
        old = labels.select_through(base.through)
        admitted = set(old.personal).intersection(training_set.labels)
        old_labels = old.resolve_site_labels(with_repeats=base.settings.is_textbook) + sorted(
            admitted
        )
        old_model = self.load_version(base)
        return validate_refit(self._store, old_model, old_labels, model, training_set.labels)

    def _replace_base(
        self, base: ModelVersion | None, model: Model, cause: Cause, through: int, revision: int
    ) -> bool:
        with self._store.write() as metadata:
            is_superseded = metadata.base != (base.number if base else 0)
            if is_superseded or (metadata.is_pinned and cause == "refit"):
                return False  # a rollback or an import came first
            self._add_version(metadata, model, cause, through, revision)
        model_registry.delete_unused_data(self._store)
        return True

    def _add_version(
        self, metadata: StoreMetadata, model: Model, cause: Cause, through: int, revision: int
    ) -> ModelVersion:
        version = ModelVersion(
            id=model.id,
            created=time.time(),
            cause=cause,
            through=through,
            revision=revision,
            samples=dict(model.samples),
            metrics=model.held_out,
            settings=model.settings,
        )
        data, max_count = serialization.encode_model(model), self._config.learning.keep_models
        return model_registry.add_version(self._store, metadata, version, data, max_count)
