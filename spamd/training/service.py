"""One site's training, for the commands and the protocols alike. Every call blocks.

The methods that change labels only write to the store, which is quick. A running daemon's learner
publishes the change. With none running, the caller follows with `apply_changes`.
"""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Self

import msgspec

from spamd.config.schema import CURRENT_MODEL, Config
from spamd.config.user_names import ADMINISTRATOR
from spamd.errors import UserError
from spamd.model.errors import ModelError
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings, Preset
from spamd.sources.item import SourceItem
from spamd.storage import (
    changes,
    imap_positions,
    labels,
    model_registry,
    schema,
    size_cap,
    state_directory,
    users,
)
from spamd.storage.change_summary import ChangeSummary
from spamd.storage.changes import IncomingSample, Origin
from spamd.storage.class_names import MAX_CLASSES, normalize_class_name
from spamd.storage.errors import DailyLimitError, InvalidClassError, SuspendedUserError
from spamd.storage.imap_positions import ImapPosition
from spamd.storage.selection import DISPUTED, Selection
from spamd.storage.store import PAGE_SIZE, StoreMetadata, open_store
from spamd.training import schedule
from spamd.training.authors import build_stamp_key, read_labels_by_author
from spamd.training.class_guard import ClassGuard
from spamd.training.staging import stage_items

# Lazy, since storing a label needs no NumPy.
lazy from spamd.model import serialization
lazy from spamd.training.publisher import Publisher
lazy from spamd.training.refitter import Refitter
lazy from spamd.training.validation import RefitValidation

LEARNER_LOCK = "learner.lock"
MAX_FOREGROUND_REFIT_SIZE = 10_000  # labels; with more, `learn` would take too long


class TrainingService:
    def __init__(self, config: Config, reply_timeout: float | None = None) -> None:
        """`reply_timeout` limits the wait for each reply of a database server, in seconds."""
        self.config = config
        self.store = open_store(config)
        if reply_timeout:
            self.store.database.reply_timeout = reply_timeout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.store.close()

    @property
    def refitter(self) -> Refitter:
        return Refitter(self.config, self.store)

    @property
    def publisher(self) -> Publisher:
        return Publisher(self.config, self.store)

    def resolve_settings(self, preset: Preset | None = None) -> ModelSettings:
        """Return the config's, with the given preset, the config's, or else the remembered one."""
        preset = preset or self.config.model.preset
        if not preset and (base := model_registry.get_base(self.store)):
            preset = base.settings.preset
        return msgspec.structs.replace(self.config.model, preset=preset or "default")

    def read_samples(self, settings: ModelSettings) -> Iterator[tuple[str, bytes, float, Sample]]:
        """Yield the name, digest, learning time and sample of each message with an undisputed
        label: the administrator's, or else the newest user's."""
        disputed = set(labels.read_labels(self.store, DISPUTED))
        groups = read_labels_by_author(self.store, Selection(), self.config.learning)
        site_labels = groups.resolve_site_labels(with_repeats=False)
        chosen = {
            label.digest: label
            for label in [*groups.personal, *site_labels]
            if label not in disputed
        }
        repeats = {x.serial for x in groups.trained if x.repeat and settings.is_textbook}
        for label, _, _, name, document in labels.read_samples(self.store, Selection()):
            effective = chosen.get(label.digest, label)
            if label.serial in repeats or chosen.get(label.digest) == label:
                class_name = (effective if effective.is_correction else label).class_name
                yield name, label.digest, label.learned, Sample(document, class_name)

    def count_samples(self) -> dict[str, int]:
        """Return the number of labels in each class. This creates nothing."""
        return labels.count_by_class(self.store)

    def add(
        self,
        items: Iterable[SourceItem],
        positions: Iterable[ImapPosition] = (),
        *,
        check_classes: bool = False,
    ) -> ChangeSummary:
        """Store the administrator's labelled items for the next fit: all of them, or none.

        `positions` is iterated after `items`, and saved in the same transaction. With
        `check_classes`, an unsafe change of classes raises ClassChangeError.
        """
        state_directory.create_state_directory(self.config.state)
        with stage_items(items, self.config.state) as pages, self.store.write() as metadata:
            guard = ClassGuard(self.store, metadata.revision) if check_classes else None
            checked_pages = map(guard.inspect_page, pages) if guard else pages
            summary = changes.add_labels(self.store, metadata, checked_pages, Origin("train"))
            if guard:
                guard.check_result(self.config.model)
            users.register_accounts(self.store)
            for position in positions:
                account = imap_positions.save_position(self.store, position)
                users.register_users(self.store, [account], metadata.revision + 1)
            if len(self.count_samples()) > MAX_CLASSES:
                raise InvalidClassError(f"that would make more than {MAX_CLASSES} classes")
            summary.dropped = self._enforce_size_cap(metadata)
        return summary

    def learn(
        self, class_name: str, items: Iterable[SourceItem], *, source: str, user: str | None = None
    ) -> ChangeSummary:
        """Store corrections by `user`, or else by the administrator: all of them, or none."""
        state_directory.create_state_directory(self.config.state)
        self._import_copied_model()
        class_name = self.require_known_class(class_name)
        origin = Origin(source, True, labels.to_stored_user_name(user or ADMINISTRATOR))
        items = (item._replace(label=class_name, repeat=0) for item in items)
        with stage_items(items, self.config.state) as pages, self.store.write() as metadata:
            first_serial = metadata.revision + 1
            summary = changes.add_labels(self.store, metadata, pages, origin)
            if summary.new_label_count:
                if origin.user_name:
                    self._charge_user(origin.user_name, summary.new_label_count, first_serial)
                else:
                    changes.resolve_disputes(self.store)
                summary.dropped = self._enforce_size_cap(metadata)
        return summary

    def confirm(self, selection: Selection) -> ChangeSummary:
        """Repeat the selected labels of users, and suspects, as the administrator's corrections."""
        with self.store.write() as metadata:
            samples = [
                IncomingSample(label.digest, 0, label.class_name, name, None)
                for label, is_disputed, _, name, _ in labels.read_samples(self.store, selection)
                if label.user_name or is_disputed
            ]
            pages = batched(samples, PAGE_SIZE, strict=False)
            summary = changes.add_labels(self.store, metadata, pages, Origin("confirm", True))
            changes.resolve_disputes(self.store)
        return summary

    def forget(self, items: Iterable[SourceItem], user: str | None = None) -> ChangeSummary:
        """Remove `user`'s label from each item. With no user, remove each item's top label."""
        digests = {item.compute_digest() for item in items}
        if not self.store.read_metadata().id:
            return ChangeSummary(unknown=len(digests))
        user_name = labels.to_stored_user_name(user or ADMINISTRATOR)
        with self.store.write() as metadata:
            return changes.forget_messages(self.store, metadata, digests, user_name)

    def forget_corrections(self, digests: Iterable[bytes], user_name: str) -> ChangeSummary:
        """Remove one author's corrections of these messages, and no label beneath them."""
        conditions = labels.build_conditions(Selection(user=user_name, is_correction=True))
        conditions.append(schema.labels.c.digest.in_(digests))
        with self.store.write() as metadata:
            return changes.forget_labels(self.store, metadata, conditions)

    def forget_selection(self, selection: Selection) -> ChangeSummary:
        if not self.store.read_metadata().id:
            return ChangeSummary()
        with self.store.write() as metadata:
            return changes.forget_labels(self.store, metadata, labels.build_conditions(selection))

    def has_learner(self) -> bool:
        return state_directory.is_locked(self.config.state / LEARNER_LOCK)

    def is_published(self) -> bool:
        metadata = self.store.read_metadata()
        stamp_key = build_stamp_key(metadata, self.config.learning)
        stamp = state_directory.read_stamp(self.config.state, stamp_key)
        return stamp.revision == metadata.revision

    def is_refit_due(self) -> bool:
        return schedule.is_refit_due(self.store, self.config.learning)

    def is_rebuild_due(self) -> bool:
        is_stale = schedule.get_stale_base(self.store) is not None
        return is_stale and not self.store.read_metadata().is_pinned

    def apply_changes(self) -> RefitValidation | None:
        """Bring the served model up to date, unless a daemon's learner is there to do it.

        Returns the validation of the refit, if there was one.
        """
        if self.has_learner():
            return None
        self.rebuild_stale_base()
        validation = None
        if self.is_refit_due() and sum(self.count_samples().values()) <= MAX_FOREGROUND_REFIT_SIZE:
            with self.store.database.lock_refits(wait=False) as is_acquired:
                validation = self.refitter.refit() if is_acquired else None
        if not self.is_published():
            self.publisher.publish()
        return validation

    def rebuild_stale_base(self, *, even_if_pinned: bool = False) -> None:
        """Refit the base without the labels that were withdrawn."""
        if even_if_pinned or self.is_rebuild_due():
            with self.store.database.lock_refits(wait=True):
                if base := schedule.get_stale_base(self.store):
                    self.refitter.rebuild(base)

    def needs_recovery(self) -> bool:
        """Return whether a fitted model is lost, as after a restore of samples.db alone."""
        if not (base := model_registry.get_base(self.store)):
            return False
        try:
            self.refitter.load_version(base)
        except ModelError:
            return True
        return not (self.config.state / CURRENT_MODEL).exists()

    def restore_model(self) -> None:
        """Replace a served model that is missing or unreadable."""
        if not self.store.read_metadata().revision:
            raise UserError("the store holds no model or samples to restore it from")
        self.publisher.publish(force=True)

    def _import_copied_model(self) -> None:
        """A model that was copied into a new site must not be replaced by the starter."""
        path = self.config.state / CURRENT_MODEL
        if not self.store.read_metadata().revision and path.exists():
            self.refitter.import_model(serialization.read_model(path))

    def list_classes(self) -> list[str]:
        """Return the classes of the base model, or else those of the starter."""
        base = model_registry.get_base(self.store)
        return list(base.samples) if base else ["ham", "spam"]

    def require_known_class(self, name: str) -> str:
        class_name, classes = normalize_class_name(name), self.list_classes()
        if class_name not in classes:
            raise InvalidClassError(
                f"there is no class {class_name!r}, only {', '.join(classes)}; "
                f"a new class is made with `spamd train {class_name}=PATH`"
            )
        return class_name

    def _charge_user(self, name: str, change_count: int, first_serial: int) -> None:
        """Record the changes, or raise and so roll them back."""
        if any(user.is_suspended for user in users.read_users(self.store, name)):
            raise SuspendedUserError(f"{name!r} is suspended; see `spamd users resume`")
        limit = self.config.learning.user_daily_limit
        if users.count_recent_changes(self.store, name)[name] + change_count > limit:
            raise DailyLimitError(
                f"{name!r} may make {limit} corrections in 24 hours (learning.user_daily_limit)"
            )
        users.record_changes(self.store, name, change_count)
        users.register_users(self.store, [name], first_serial)

    def _enforce_size_cap(self, metadata: StoreMetadata) -> int:
        max_size = int(self.config.learning.max_store_mb * 2**20)
        return size_cap.drop_oldest(self.store, metadata, max_size)
