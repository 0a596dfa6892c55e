"""When the base model is due to be fitted again."""

import time

from spamd.config.learning import LearningSettings
from spamd.config.user_names import ADMINISTRATOR
from spamd.storage import model_registry
from spamd.storage.labels import count_labels
from spamd.storage.model_registry import ModelVersion
from spamd.storage.selection import Selection
from spamd.storage.store import Store

# A small site is refitted whenever its samples have grown by this fraction, or by this count.
_GROWTH_FRACTION, _MIN_GROWTH_COUNT = 0.05, 5


def get_stale_base(store: Store) -> ModelVersion | None:
    """Return the base if it may have been fitted on a label that has been withdrawn."""
    base = model_registry.get_base(store)
    return base if base and model_registry.is_stale(store, base) else None


def is_refit_due(store: Store, settings: LearningSettings) -> bool:
    metadata, base = store.read_metadata(), model_registry.get_base(store)
    if metadata.is_pinned:
        return False
    after = max(metadata.attempted_revision, base.through if base else 0)
    pending = Selection(is_correction=True, after=after)
    count, oldest_time = count_labels(store, pending)
    if oldest_time is None:
        return False
    # A textbook preset's counts follow the administrator's labels at once.
    is_textbook = base and base.settings.is_textbook
    if is_textbook and count_labels(store, pending._replace(user=ADMINISTRATOR))[0]:
        return True
    growth_count = max(
        _GROWTH_FRACTION * sum(base.samples.values()) if base else 0, _MIN_GROWTH_COUNT
    )
    return (
        count >= min(settings.refit_after_corrections, growth_count)
        or time.time() - oldest_time > settings.refit_after_hours * 3600
    )
